// The one place where the emulator meets our kernels.
#include <fmt/core.h>

#include "emulator/source/emulator.h"
#include "optimized/cuda/kernels/table.h"

namespace kernvet::cuda {

void Emulator::launch(const Launch& launch, const void* params, void* /*stream*/) {
  static const KernelTable table = emulated::all_kernels();
  const KernelEntry& entry = find_kernel(table, launch.kernel);
  if (launch.threads > entry.most_threads) {
    throw DeviceError(fmt::format("{}: {} threads, but the kernel is built for {}",
                                  launch.kernel.name, launch.threads, entry.most_threads));
  }
  const auto function = reinterpret_cast<void (*)(const void*)>(const_cast<void*>(entry.function));
  run(launch, [&] { function(params); });
}

}  // namespace kernvet::cuda
