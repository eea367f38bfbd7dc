#include "bench/peaks.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "optimized/cpu/blocks/row_math.h"
#include "optimized/cpu/blocks/tile_product.h"
#include "optimized/cpu/runtime/parallel.h"
#include "optimized/cpu/runtime/runtime.h"
#include "properties/worker/channel.h"

namespace kernvet::bench {
namespace {

constexpr Index kBytes = Index{64} << 20, kPiece = Index{256} << 10;

double raise(double& best, const std::function<double()>& work) {
  for (int attempt = 0; attempt < 3; ++attempt) {
    const Clock::time_point start = Clock::now();
    const double amount = work();
    best = std::max(best, amount / Seconds(Clock::now() - start).count());
  }
  return best;
}

}  // namespace

double peak_flops() {
  static double best = 0;
  return raise(best, [] {
    std::vector<double> flops(cpu::threads());
    cpu::parallel_for(cpu::threads(),
                      [&](Index task, int) { flops[task] = cpu::fma_burst(4'000'000); });
    return flops[0] * cpu::threads();
  });
}

double copy_bandwidth() {
  static const std::vector<char> from(kBytes, 1);
  static std::vector<char> to(kBytes);
  static double best = 0;
  return raise(best, [] {
    cpu::parallel_for(kBytes / kPiece, [](Index piece, int) {
      std::memcpy(&to[piece * kPiece], &from[piece * kPiece], kPiece);
    });
    return 2.0 * kBytes;
  });
}

double read_bandwidth() {
  constexpr Index kFloats = kPiece / sizeof(float);
  static const std::vector<float> from(kBytes / sizeof(float), 1);
  static double best = 0;
  return raise(best, [] {
    cpu::parallel_for(kBytes / kPiece, [](Index piece, int) {
      cpu::dot(&from[piece * kFloats], &from[piece * kFloats], kFloats);
    });
    return 1.0 * kBytes;
  });
}

}  // namespace kernvet::bench
