#include "bench/harness.h"

#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "optimized/cpu/parallel.h"
#include "optimized/cpu/runtime.h"
#include "optimized/cpu/tile_product.h"
#include "properties/core/backend.h"
#include "properties/core/channel.h"
#include "properties/core/descriptor.h"
#include "properties/core/judge.h"
#include "properties/core/verdict_text.h"

namespace kernvet::bench {
namespace {

bool verified = true;

// The best of several tries: noise only ever slows a run down.
double best_rate(const std::function<double()>& work) {
  double best = 0;
  for (int attempt = 0; attempt < 7; ++attempt) {
    const Clock::time_point start = Clock::now();
    const double amount = work();
    best = std::max(best, amount / Seconds(Clock::now() - start).count());
  }
  return best;
}

struct Prepared {
  std::string descriptor;
  Case call;
  std::string failure;
};

// Only the latest case is kept: a benchmark's passes are registered next to each other.
const Prepared& prepare(const std::string& descriptor, const std::vector<Pass>& passes) {
  static Prepared latest;
  if (latest.descriptor == descriptor) return latest;
  latest = {descriptor, generate(parse_descriptor(descriptor))};
  Case& call = latest.call;
  add_outputs(call, {});
  for (const Pass& pass : passes) pass.run(call);
  latest.failure = describe_failures(judge(call), " ");
  verified = verified && latest.failure.empty();
  return latest;
}

void time_pass(benchmark::State& state, const Prepared& prepared, const Pass& pass) {
  if (!prepared.failure.empty()) {
    state.SkipWithError(prepared.failure.c_str());
    return;
  }
  const Clock::time_point start = Clock::now();
  for ([[maybe_unused]] auto iteration : state) pass.run(prepared.call);
  const double calls_per_second =
      static_cast<double>(state.iterations()) / Seconds(Clock::now() - start).count();
  if (pass.flops > 0) {
    state.counters["GFLOP/s"] = pass.flops * calls_per_second / 1e9;
    state.counters["%FMA_peak"] = 100 * pass.flops * calls_per_second / measure_peak_flops();
  } else {
    state.counters["GB/s"] = pass.bytes * calls_per_second / 1e9;
    state.counters["%copy"] = 100 * pass.bytes * calls_per_second / measure_copy_bandwidth();
  }
}

}  // namespace

void add(const std::string& name, const std::string& descriptor, const std::vector<Pass>& passes) {
  for (const Pass& pass : passes) {
    const auto body = [=](benchmark::State& state) {
      time_pass(state, prepare(descriptor, passes), pass);
    };
    benchmark::RegisterBenchmark(fmt::format("{}/{}", name, pass.name).c_str(), body)
        ->UseRealTime()
        ->Unit(benchmark::kMillisecond);
  }
}

double measure_peak_flops() {
  static const double peak = best_rate([] {
    std::vector<double> flops(cpu::threads());
    cpu::parallel_for(cpu::threads(),
                      [&](Index task, int) { flops[task] = cpu::fma_burst(4'000'000); });
    return flops[0] * cpu::threads();
  });
  return peak;
}

double measure_copy_bandwidth() {
  static const double bandwidth = [] {
    constexpr Index kBytes = Index{64} << 20, kPiece = Index{256} << 10;
    const std::vector<char> from(kBytes, 1);
    std::vector<char> to(kBytes);
    return best_rate([&] {
      cpu::parallel_for(kBytes / kPiece, [&](Index piece, int) {
        std::memcpy(&to[piece * kPiece], &from[piece * kPiece], kPiece);
      });
      return 2.0 * kBytes;
    });
  }();
  return bandwidth;
}

bool all_verified() { return verified; }

}  // namespace kernvet::bench
