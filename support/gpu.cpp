#include "support/gpu.h"

#include "support/reject.h"

namespace kernvet::cuda {

std::span<const Gpu> known_gpus() {
  static constexpr Gpu kGpus[] = {{80, 108, 163 << 10, 164 << 10},
                                  {89, 142, 99 << 10, 100 << 10},
                                  {90, 132, 227 << 10, 228 << 10}};
  return kGpus;
}

Gpu gpu_named(std::string_view name) {
  for (const Gpu& gpu : known_gpus()) {
    if (name == fmt::format("sm_{}", gpu.arch)) return gpu;
  }
  reject("unknown GPU '{}'; expected sm_80, sm_89 or sm_90", name);
}

}  // namespace kernvet::cuda
