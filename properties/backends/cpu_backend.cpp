#include "properties/backends/cpu_backend.h"

#include <fmt/core.h>

#include "lists/cpu_passes.h"
#include "optimized/cpu/ops/layer.h"
#include "properties/backends/cpu_passes.h"
#include "properties/op/case.h"
#include "support/error.h"

namespace kernvet {

#define KERNVET_DECLARE(op) CpuPasses op##_cpu_passes();
KERNVET_EACH_CPU_OP(KERNVET_DECLARE)
#undef KERNVET_DECLARE

namespace {

const std::map<std::string_view, CpuPasses>& cpu_kernels() {
#define KERNVET_ENTRY(op) {#op, op##_cpu_passes()},
  static const std::map<std::string_view, CpuPasses> kernels{KERNVET_EACH_CPU_OP(KERNVET_ENTRY)};
#undef KERNVET_ENTRY
  return kernels;
}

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
    if (!backward || is_backward(call)) run_cpu_pass(call, backward, saved);
  }
}

double time_passes(const Case& call, Index count) {
  thread_local cpu::LayerWorkspace saved;
  return time_calls(count, [&] {
    run_cpu_pass(call, false, saved);
    if (is_backward(call)) run_cpu_pass(call, true, saved);
  });
}

}  // namespace

const CpuPass& cpu_pass_for(const Case& call, bool backward) {
  refuse_other_conventions(call);
  if (!cpu_kernels().contains(call.op->name))
    throw Unsupported(fmt::format("{} has no CPU kernel", call.op->name));
  const CpuPasses& passes = cpu_kernels().at(call.op->name);
  if (backward && passes.backward.run == nullptr)
    throw Unsupported(fmt::format("{} has no backward pass", call.op->name));
  return backward ? passes.backward : passes.forward;
}

void run_cpu_pass(const Case& call, bool backward, cpu::LayerWorkspace& saved) {
  const CpuPass& pass = cpu_pass_for(call, backward);
  pass.run(pass.bind(call).data(), saved);
}

Backend cpu_backend(std::string_view name, std::string_view simd_target) {
  cpu::use_simd_target(simd_target);
  Backend backend{{.name = std::string(name),
                   .summary = fmt::format("f32, f16, bf16, FP8; {}, {} thread{}", simd_target,
                                          cpu::threads(), cpu::threads() == 1 ? "" : "s"),
                   .declared_options = R"({"precision":"f32+f64_angles","deterministic":true})"}};
  for (const Op* op : all_ops()) {
    if (!cpu_kernels().contains(op->name)) continue;
    backend.add(op->name, both_passes, {.additions = true});
    backend.timers[std::string(op->name)] = time_passes;
  }
  return backend;
}

}  // namespace kernvet
