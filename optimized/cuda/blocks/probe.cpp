#include "optimized/cuda/blocks/probe.h"

#include <cstdlib>
#include <random>

namespace kernvet::cuda {

Probe Probe::with_inputs() {
  Probe probe{};
  std::mt19937 random(1);
  for (int lane = 0; lane < kWarp; ++lane) {
    for (Word& word : probe.inputs[lane]) word = random();
    // Near 1 with 12 fraction bits, so that some are ties of f16; and a few that are subnormal.
    probe.reals[lane] = float_of((random() & 0x80FFF800) | (lane < 4 ? 0x36000000 : 0x3F000000));
  }
  return probe;
}

std::vector<std::string_view> Probe::differences(const Probe& other) const {
  constexpr std::pair<std::string_view, int> kNames[] = {{"cp.async", copy_async},
                                                         {"ldmatrix", ldmatrix},
                                                         {"ldmatrix.trans", ldmatrix_transposed},
                                                         {"mma f16", mma_f16},
                                                         {"mma bf16", mma_bf16},
                                                         {"mma fp8", mma_fp8},
                                                         {"shfl", shuffle},
                                                         {"cvt to f16", pack_f16},
                                                         {"cvt to bf16", pack_bf16},
                                                         {"cvt from f16", widen_f16},
                                                         {"atomics", atomics},
                                                         {"ex2", exp2}};
  std::vector<std::string_view> names;
  for (const auto& [name, first] : kNames) {
    bool same = true;
    for (int lane = 0; lane < kWarp; ++lane) {
      for (int i = first; i < first + (first < shuffle ? 4 : 1); ++i)
        same = same && std::abs(Index{results[lane][i]} - other.results[lane][i]) <=
                           (first == exp2 ? 3 : 0);
    }
    if (!same) names.push_back(name);
  }
  return names;
}

void run_probe(Probe* probe, const Queue& queue) {
  queue.launch({{"ProbeKernel"}, 1, kWarp, 16 * kWarp}, ProbeParams{probe});
  if (queue.gpu().arch >= 89) queue.launch({{"Fp8Probe"}, 1, kWarp}, ProbeParams{probe});
}

}  // namespace kernvet::cuda
