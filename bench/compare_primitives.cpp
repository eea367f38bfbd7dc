// Runs each PTX primitive on the GPU and on an emulator, and compares the results.
#include <fmt/format.h>

#include "emulator/source/emulator.h"
#include "optimized/cuda/blocks/hopper_probe.h"
#include "optimized/cuda/blocks/probe.h"
#include "optimized/cuda/kernels/ptx_device.h"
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

// Returns whether there are none.
template <class Names>
bool report(std::string_view what, const Names& differences) {
  if (differences.empty())
    fmt::print("PASS: {} equal the emulator's\n", what);
  else
    fmt::print("FAIL: of {}, these differ from the emulator's: {}\n", what,
               fmt::join(differences, ", "));
  return differences.empty();
}

bool compare_common(Device& gpu) {
  Emulator emulator(gpu.gpu());
  Probe emulated = Probe::with_inputs();
  run_probe(&emulated, Queue(emulator, nullptr, {}));
  return report(fmt::format("the primitives of an sm_{}", gpu.gpu().arch),
                results_on(gpu, run_probe).differences(emulated));
}

bool compare_hoppers(Device& gpu) {
  ptx::Executor executor(gpu.gpu());
  PtxDevice device(executor);
  HopperProbe emulated = HopperProbe::with_inputs();
  device.buffers = {{"the probe", reinterpret_cast<std::uintptr_t>(&emulated), sizeof emulated}};
  run_hopper_probe(&emulated, Queue(device, nullptr, {}));
  return report("Hopper's own instructions",
                results_on(gpu, run_hopper_probe).differences(emulated));
}

}  // namespace
}  // namespace kernvet::cuda

int main() try {
  using namespace kernvet::cuda;
  const std::unique_ptr<Device> gpu = open_gpu(false);
  const bool is_same = compare_common(*gpu);
  return (gpu->gpu().arch != 90 || compare_hoppers(*gpu)) && is_same ? 0 : 1;
} catch (const kernvet::Unsupported& reason) {
  std::fprintf(stderr, "not all was compared: %s\n", reason.what());
  return 3;
} catch (const std::exception& error) {
  std::fprintf(stderr, "FAIL: %s\n", error.what());
  return 1;
}
