// Runs each PTX primitive on the GPU and on the emulator, and compares the results.
#include <fmt/format.h>

#include "emulator/source/emulator.h"
#include "optimized/cuda/blocks/probe.h"
#include "optimized/cuda/native/gpu_device.h"
#include "properties/backends/device_copy.h"

int main() try {
  using namespace kernvet;
  const std::unique_ptr<cuda::Device> gpu = cuda::open_gpu(false);
  cuda::Emulator emulator(gpu->gpu());
  cuda::Probe real = cuda::Probe::with_inputs(), emulated = real;
  const DeviceMemory memory(sizeof real);
  memory.upload(&real);
  run_probe(reinterpret_cast<cuda::Probe*>(memory.data()), cuda::Queue(*gpu, nullptr, {}));
  memory.download(&real);
  run_probe(&emulated, cuda::Queue(emulator, nullptr, {}));
  const std::vector<std::string_view> differences = real.differences(emulated);
  if (differences.empty()) {
    fmt::print("PASS: every primitive on sm_{} equals the emulator's\n", gpu->gpu().arch);
    return 0;
  }
  fmt::print("FAIL: these differ from the emulator's: {}\n", fmt::join(differences, ", "));
  return 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "nothing was compared: %s\n", error.what());
  return 3;
}
