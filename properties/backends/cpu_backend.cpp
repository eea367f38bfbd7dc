#include "properties/backends/cpu_backend.h"

#include <fmt/core.h>

#include <algorithm>

#include "optimized/cpu/ops/attention.h"
#include "optimized/cpu/ops/layer.h"
#include "optimized/cpu/ops/linear.h"
#include "optimized/cpu/ops/quantize.h"
#include "optimized/cpu/ops/rmsnorm.h"
#include "optimized/cpu/ops/rope.h"
#include "optimized/cpu/ops/scaled_matmul.h"
#include "optimized/cpu/ops/swiglu.h"
#include "properties/ops/attention/op.h"
#include "properties/ops/layer/op.h"
#include "properties/ops/linear/op.h"
#include "properties/ops/quantize/op.h"
#include "properties/ops/rmsnorm/op.h"
#include "properties/ops/rope/op.h"
#include "properties/ops/scaled_matmul/op.h"
#include "properties/ops/swiglu/op.h"
#include "support/error.h"

namespace kernvet {
namespace {

using Pass = void (*)(const Case&, cpu::LayerWorkspace&);

template <auto bind, auto kernel>
void pass(const Case& call, cpu::LayerWorkspace& /*saved*/) {
  kernel(bind(call), cpu::thread_workspace());
}

struct Passes {
  std::string_view op;
  Pass forward;
  Pass backward = nullptr;
};

constexpr Passes kPasses[] = {
    {"attention", pass<attention_args, cpu::attention_forward>,
     pass<attention_args, cpu::attention_backward>},
    {"rmsnorm", pass<rmsnorm_args, cpu::rmsnorm_forward>,
     pass<rmsnorm_args, cpu::rmsnorm_backward>},
    {"rope", pass<rope_args, cpu::rope_forward>, pass<rope_args, cpu::rope_backward>},
    {"swiglu", pass<swiglu_args, cpu::swiglu_forward>, pass<swiglu_args, cpu::swiglu_backward>},
    {"linear", pass<linear_args, cpu::linear_forward>, pass<linear_args, cpu::linear_backward>},
    {"quantize", pass<quantize_args, cpu::quantize>},
    {"scaled_matmul", pass<scaled_matmul_args, cpu::scaled_matmul>},
    {"layer",
     [](const Case& call, cpu::LayerWorkspace& saved) {
       cpu::layer_forward(layer_args(call), saved);
     },
     [](const Case& call, cpu::LayerWorkspace& saved) {
       cpu::layer_backward(layer_args(call), saved);
     }}};

void both_passes(const Case& call) {
  thread_local cpu::LayerWorkspace saved;
  // Scratch only grows, and after one large case every later call would have to poison all of it.
  for (cpu::Workspace* scratch : {&cpu::thread_workspace(), &saved.stages, &saved.scratch}) {
    if (scratch->bytes() > (2 << 20)) *scratch = {};
  }
  saved.stages.poison();
  for (const bool backward : {false, true}) {
    cpu::thread_workspace().poison();
    saved.scratch.poison();
    if (!backward || call.has("d_out")) run_cpu_pass(call, backward, saved);
  }
}

double time_passes(const Case& call, Index count) {
  thread_local cpu::LayerWorkspace saved;
  return time_calls(count, [&] {
    run_cpu_pass(call, false, saved);
    if (call.has("d_out")) run_cpu_pass(call, true, saved);
  });
}

}  // namespace

void run_cpu_pass(const Case& call, bool backward, cpu::LayerWorkspace& saved) {
  refuse_other_conventions(call);
  const Passes& passes = *std::ranges::find(kPasses, call.op->name, &Passes::op);
  if (backward && passes.backward == nullptr)
    throw Unsupported(fmt::format("{} has no backward pass", passes.op));
  (backward ? passes.backward : passes.forward)(call, saved);
}

Backend cpu_backend(std::string_view name, std::string_view simd_target) {
  cpu::use_simd_target(simd_target);
  Backend backend{{.name = std::string(name),
                   .summary = fmt::format("f32, f16, bf16, FP8; {}, {} thread{}", simd_target,
                                          cpu::threads(), cpu::threads() == 1 ? "" : "s"),
                   .declared_options = R"({"precision":"f32+f64_angles","deterministic":true})"}};
  for (const Passes& passes : kPasses) {
    backend.add(passes.op, both_passes);
    backend.timers[std::string(passes.op)] = time_passes;
  }
  return backend;
}

}  // namespace kernvet
