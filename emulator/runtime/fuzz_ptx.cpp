// libFuzzer's entry: any text is refused, or is PTX whose kernels end or are stopped.
// scripts/fuzz_ptx.sh builds and runs it.
#include <cstdint>

#include "emulator/runtime/executor.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace kernvet::cuda;
  try {
    ptx::Module module({data, data + size});
    for (const std::string& name : module.kernel_names()) {
      // Every parameter points to the one buffer.
      std::vector<std::uint64_t> memory(512, 1);
      const auto address = reinterpret_cast<std::uint64_t>(memory.data());
      const std::vector<std::uint64_t> argument(4096, address);
      ptx::Executor executor(gpu_named("sm_90"));
      executor.most_instructions = 10000;
      const std::size_t count = parameter_sizes(module.kernel(name)).size();
      executor.launch(module, name,
                      {.threads = {64, 1, 1},
                       .shared_bytes = 1024,
                       .arguments = std::vector<const void*>(count, argument.data()),
                       .buffers = {{"memory", address, 4096}}});
    }
  } catch (const kernvet::InvalidInput&) {
  } catch (const ptx::Lacking&) {
  } catch (const ptx::Fault&) {
  }
  return 0;
}
