#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include "bench/benchmarks.h"
#include "bench/harness.h"
#include "optimized/cpu/runtime.h"

int main(int argc, char** argv) {
  using namespace kernvet;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::AddCustomContext(
      "kernvet",
      fmt::format("{}, {} threads; FMA peak {:.0f} GFLOP/s, copy {:.1f} GB/s",
                  cpu::simd_targets().front(), cpu::threads(), bench::measure_peak_flops() / 1e9,
                  bench::measure_copy_bandwidth() / 1e9));
  bench::add_attention();
  bench::add_layer_ops();
  if (benchmark::RunSpecifiedBenchmarks() == 0) return 3;
  return bench::all_verified() ? 0 : 1;
}
