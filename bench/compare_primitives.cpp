// Runs each PTX primitive on the GPU and on the emulator, and compares the results.
#include <fmt/format.h>

#include "optimized/cuda/blocks/hopper_probe.h"
#include "optimized/cuda/blocks/probe.h"
#include "optimized/cuda/emulated/emulator.h"
#include "optimized/cuda/native/gpu_device.h"
#include "properties/backends/device_copy.h"

namespace kernvet::cuda {
namespace {

template <class AnyProbe>
AnyProbe results_on(Device& gpu, void (*run)(AnyProbe*, const Queue&)) {
  AnyProbe probe = AnyProbe::with_inputs();
  const DeviceMemory memory(sizeof probe);
  memory.upload(&probe);
  run(reinterpret_cast<AnyProbe*>(memory.data()), Queue(gpu, nullptr, {}));
  memory.download(&probe);
  return probe;
}

// Returns whether the GPU and the emulator agree.
template <class AnyProbe>
bool compare(std::string_view what, Device& gpu, void (*run)(AnyProbe*, const Queue&)) {
  Emulator emulator(gpu.gpu());
  AnyProbe emulated = AnyProbe::with_inputs();
  run(&emulated, Queue(emulator, nullptr, {}));
  const auto differences = results_on(gpu, run).differences(emulated);
  if (differences.empty())
    fmt::print("PASS: {} equal the emulator's\n", what);
  else
    fmt::print("FAIL: of {}, these differ from the emulator's: {}\n", what,
               fmt::join(differences, ", "));
  return differences.empty();
}

}  // namespace
}  // namespace kernvet::cuda

int main() try {
  using namespace kernvet::cuda;
  const std::unique_ptr<Device> gpu = open_gpu(false);
  const bool is_same =
      compare(fmt::format("the primitives of an sm_{}", gpu->gpu().arch), *gpu, run_probe);
  return (gpu->gpu().arch != 90 || compare("Hopper's own instructions", *gpu, run_hopper_probe)) &&
                 is_same
             ? 0
             : 1;
} catch (const kernvet::Unsupported& reason) {
  std::fprintf(stderr, "not all was compared: %s\n", reason.what());
  return 3;
} catch (const std::exception& error) {
  std::fprintf(stderr, "FAIL: %s\n", error.what());
  return 1;
}
