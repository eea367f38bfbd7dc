#include "properties/core/cpu_backend.h"

#include <fmt/core.h>

#include "optimized/cpu/attention.h"
#include "optimized/cpu/layer.h"
#include "optimized/cpu/linear.h"
#include "optimized/cpu/quantize.h"
#include "optimized/cpu/rmsnorm.h"
#include "optimized/cpu/rope.h"
#include "optimized/cpu/scaled_matmul.h"
#include "optimized/cpu/swiglu.h"
#include "properties/core/ops/attention.h"
#include "properties/core/ops/layer.h"
#include "properties/core/ops/linear.h"
#include "properties/core/ops/quantize.h"
#include "properties/core/ops/rmsnorm.h"
#include "properties/core/ops/rope.h"
#include "properties/core/ops/scaled_matmul.h"
#include "properties/core/ops/swiglu.h"
#include "reference/spec/error.h"

namespace kernvet {
namespace {

template <auto bind, auto forward, auto backward>
void both_passes(const Case& call) {
  const auto args = bind(call);
  cpu::Workspace& workspace = cpu::thread_workspace();
  forward(args, workspace);
  workspace.poison();
  if (args.d_out) backward(args, workspace);
}

void layer(const Case& call) {
  thread_local cpu::LayerWorkspace workspace;
  const LayerArgs args = layer_args(call);
  workspace.stages.poison();
  workspace.scratch.poison();
  cpu::layer_forward(args, workspace);
  workspace.scratch.poison();
  if (args.d_out) cpu::layer_backward(args, workspace);
}

Kernel checked(void (*kernel)(const Case&)) {
  return [kernel](const Case& call) {
    for (const std::string_view convention : split(call.options.word("conventions"), "+")) {
      // These two only change an option's default.
      if (convention != "top_left" && convention != "no_saturate") {
        throw Unsupported(
            fmt::format("the CPU kernels do not follow the convention {}", convention));
      }
    }
    cpu::thread_workspace().poison();
    kernel(call);
  };
}

}  // namespace

Backend cpu_backend(std::string_view name, std::string_view simd_target) {
  cpu::use_simd_target(simd_target);
  Backend backend{{.name = std::string(name),
                   .summary = fmt::format("f32, f16, bf16, FP8; {}, {} thread{}", simd_target,
                                          cpu::threads(), cpu::threads() == 1 ? "" : "s"),
                   .declared_options = R"({"precision":"f32+f64_angles","deterministic":true})"}};
  backend.add(
      "attention",
      checked(both_passes<attention_args, cpu::attention_forward, cpu::attention_backward>));
  backend.add("rmsnorm",
              checked(both_passes<rmsnorm_args, cpu::rmsnorm_forward, cpu::rmsnorm_backward>));
  backend.add("rope", checked(both_passes<rope_args, cpu::rope_forward, cpu::rope_backward>));
  backend.add("swiglu",
              checked(both_passes<swiglu_args, cpu::swiglu_forward, cpu::swiglu_backward>));
  backend.add("linear",
              checked(both_passes<linear_args, cpu::linear_forward, cpu::linear_backward>));
  backend.add("quantize", checked([](const Case& call) { cpu::quantize(quantize_args(call)); }));
  backend.add("scaled_matmul",
              checked([](const Case& call) { cpu::scaled_matmul(scaled_matmul_args(call)); }));
  backend.add("layer", checked(layer));
  return backend;
}

}  // namespace kernvet
