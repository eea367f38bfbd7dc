// The CPU kernels, pass by pass. Each case is judged against the reference first, and a wrong
// result gets no time. Speed is also given as a share of this machine's peak, measured in the same
// run.
#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include "bench/peaks.h"
#include "optimized/cpu/ops/layer.h"
#include "properties/backends/cpu_passes.h"
#include "properties/judge/judge.h"
#include "properties/judge/verdict_text.h"
#include "properties/op/case.h"
#include "properties/op/cost.h"
#include "properties/op/descriptor.h"
#include "properties/worker/channel.h"

namespace kernvet::bench {
namespace {

bool all_right = true;

struct Prepared {
  std::string descriptor;
  Case call;
  cpu::LayerWorkspace saved;
  std::string failure;
};

// Only the latest case is kept: a benchmark's passes are registered next to each other.
Prepared& prepare(const std::string& descriptor) {
  static Prepared latest;
  if (latest.descriptor == descriptor) return latest;
  latest = {descriptor, generate(parse_descriptor(descriptor))};
  add_outputs(latest.call, {});
  run_cpu_pass(latest.call, false, latest.saved);
  if (is_backward(latest.call)) run_cpu_pass(latest.call, true, latest.saved);
  latest.failure = describe_failures(judge(latest.call), " ");
  all_right = all_right && latest.failure.empty();
  return latest;
}

void time_pass(benchmark::State& state, Prepared& prepared, bool backward) {
  if (!prepared.failure.empty()) return state.SkipWithError(prepared.failure.c_str());
  const Clock::time_point start = Clock::now();
  for ([[maybe_unused]] auto iteration : state)
    run_cpu_pass(prepared.call, backward, prepared.saved);
  const double per_second =
      static_cast<double>(state.iterations()) / Seconds(Clock::now() - start).count();
  const Cost cost = cost_of(prepared.call, backward);
  if (cost.flops > 0) {
    state.counters["GFLOP/s"] = cost.flops * per_second / 1e9;
    state.counters["%FMA_peak"] = 100 * cost.flops * per_second / peak_flops();
  }
  state.counters["GB/s"] = cost.bytes * per_second / 1e9;
  state.counters["%copy"] = 100 * cost.bytes * per_second / copy_bandwidth();
}

void add(std::string_view name, const std::string& descriptor) {
  const Descriptor parsed = parse_descriptor(descriptor);
  for (const bool backward : {false, true}) {
    if (backward && !parsed.fields.flag("backward")) continue;
    const std::string title =
        fmt::format("{}/{}_{}/{}", parsed.op->name, name, name_of(parsed.dtype()),
                    backward ? "backward" : "forward");
    benchmark::RegisterBenchmark(
        title.c_str(),
        [=](benchmark::State& state) { time_pass(state, prepare(descriptor), backward); })
        ->UseRealTime()
        ->Unit(benchmark::kMillisecond);
  }
}

// What a call costs before any work: the checks of its arguments, and a few elements.
void time_call(benchmark::State& state, const char* descriptor) {
  Prepared& prepared = prepare(descriptor);
  if (!prepared.failure.empty()) return state.SkipWithError(prepared.failure.c_str());
  const CpuPass& pass = cpu_pass_for(prepared.call, false);
  const std::vector<std::uintptr_t> arguments = pass.bind(prepared.call);
  for ([[maybe_unused]] auto iteration : state) pass.run(arguments.data(), prepared.saved);
}

void add_all() {
  for (const char* descriptor :
       {"attention Hq=1 Sq=1 Sk=1 D=16 Dv=16", "linear T=1 K=16 N=4", "rmsnorm T=1 E=16",
        "layernorm T=1 E=16", "swiglu T=1 F=16", "rope H=1 S=1 D=32", "quantize R=1 C=16"}) {
    const std::string title = fmt::format("call/{}", parse_descriptor(descriptor).op->name);
    benchmark::RegisterBenchmark(title.c_str(), time_call, descriptor);
  }
  for (const std::string& op : load_builtin_backend("cpu").info.ops) {
    for (const Examples::Named& each : op_named(op).examples.benchmarks)
      add(each.name, op + " " + each.fields);
  }
}

}  // namespace
}  // namespace kernvet::bench

int main(int argc, char** argv) try {
  using namespace kernvet;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::AddCustomContext(
      "kernvet", fmt::format("{}, {} threads", cpu::simd_targets().front(), cpu::threads()));
  bench::add_all();
  if (benchmark::RunSpecifiedBenchmarks() == 0) return 3;
  fmt::print(
      stderr,
      "highest in this run: FMA peak {:.0f} GFLOP/s, copy {:.1f} GB/s, reading alone {:.1f} GB/s\n",
      bench::peak_flops() / 1e9, bench::copy_bandwidth() / 1e9, bench::read_bandwidth() / 1e9);
  return bench::all_right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "kernvet_bench: %s\n", error.what());
  return 3;
}
