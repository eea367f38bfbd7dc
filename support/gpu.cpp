#include "support/gpu.h"

#include "support/reject.h"

namespace kernvet::cuda {

std::span<const Gpu> known_gpus() {
  static constexpr Gpu kGpus[] = {{80, 108, 163 << 10, 164 << 10, "A100"},
                                  {89, 142, 99 << 10, 100 << 10, "L40S"},
                                  {90, 132, 227 << 10, 228 << 10, "H100"},
                                  {100, 148, 227 << 10, 228 << 10, "B200"},
                                  {120, 170, 99 << 10, 100 << 10, "GeForce RTX 5090"}};
  return kGpus;
}

std::string names_of_known_gpus() {
  std::string names;
  for (const Gpu& gpu : known_gpus())
    names += (names.empty() ? "" : &gpu == &known_gpus().back() ? " or " : ", ") + gpu.name();
  return names;
}

Gpu gpu_named(std::string_view name) {
  for (const Gpu& gpu : known_gpus()) {
    if (name == gpu.name()) return gpu;
  }
  reject("unknown GPU '{}'; expected {}", name, names_of_known_gpus());
}

}  // namespace kernvet::cuda
