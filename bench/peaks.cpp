#include "bench/peaks.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "optimized/cpu/parallel.h"
#include "optimized/cpu/runtime.h"
#include "optimized/cpu/tile_product.h"
#include "properties/core/channel.h"

namespace kernvet::bench {
namespace {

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

}  // namespace

double peak_flops() {
  static const double peak = best_rate([] {
    std::vector<double> flops(cpu::threads());
    cpu::parallel_for(cpu::threads(),
                      [&](Index task, int) { flops[task] = cpu::fma_burst(4'000'000); });
    return flops[0] * cpu::threads();
  });
  return peak;
}

double copy_bandwidth() {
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

}  // namespace kernvet::bench
