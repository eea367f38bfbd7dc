// The CPU kernels, pass by pass. Each case is judged against the reference first, and a wrong
// result gets no time. Speed is also given as a share of this machine's peak, measured in the same
// run.
#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include "bench/peaks.h"
#include "optimized/cpu/ops/layer.h"
#include "properties/backends/cpu_backend.h"
#include "properties/judge/judge.h"
#include "properties/judge/verdict_text.h"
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
  if (latest.call.has("d_out")) run_cpu_pass(latest.call, true, latest.saved);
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

void add_all() {
  const std::string gpt2 =
      "attention Hq=12 Hkv=12 Sq=1024 Sk=1024 D=64 Dv=64 causal=true backward=true";
  add("dense_8x2048x64", "attention Hq=8 Hkv=8 Sq=2048 Sk=2048 D=64 Dv=64 backward=true");
  add("dense_8x2048x128", "attention Hq=8 Hkv=8 Sq=2048 Sk=2048 D=128 Dv=128 backward=true");
  add("dropout_12x1024x64", gpt2 + " dropout_p=0.1");
  add("causal_8/2x2048x128",
      "attention Hq=8 Hkv=2 Sq=2048 Sk=2048 D=128 Dv=128 causal=true backward=true");
  add("window_256_8x4096x64",
      "attention Hq=8 Hkv=8 Sq=4096 Sk=4096 D=64 Dv=64 causal=true window=256,0 backward=true");
  add("causal_12x1024x64", gpt2 + " dtype=f16");
  for (const std::string type : {" dtype=f32", " dtype=bf16"}) {
    add("causal_12x1024x64", gpt2 + type);
    add("decode_32/8x8192x128", "attention Hq=32 Hkv=8 Sq=1 Sk=8192 D=128 Dv=128" + type);
    add("4096x4096", "rmsnorm T=4096 E=4096 backward=true" + type);
    add("32x4096x128", "rope H=32 S=4096 D=128 layout=bshd backward=true" + type);
    add("4096x4096", "swiglu T=4096 F=4096 backward=true" + type);
    add("per_tensor", "quantize R=4096 C=4096" + type);
    add("per_row", "quantize R=4096 C=4096 block=1,0" + type);
    add("mxfp8", "quantize R=4096 C=4096 block=1,32 scale_rule=e8m0" + type);
    add("512x576x1536", "linear T=512 K=576 N=1536 backward=true" + type);
  }
  add("2048x2048x2048", "linear T=2048 K=2048 N=2048 backward=true");
  add("per_tensor_2048", "scaled_matmul M=2048 K=2048 N=2048");
  add("blocks_2048", "scaled_matmul M=2048 K=2048 N=2048 a_block=1,128 b_block=128,128");
  add("1024x576",
      "layer T=1024 E=576 D=64 F=1536 pairs=32 num_heads=9 num_kv_heads=3 backward=true");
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
  fmt::print(stderr, "highest in this run: FMA peak {:.0f} GFLOP/s, copy {:.1f} GB/s\n",
             bench::peak_flops() / 1e9, bench::copy_bandwidth() / 1e9);
  return bench::all_right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "kernvet_bench: %s\n", error.what());
  return 3;
}
