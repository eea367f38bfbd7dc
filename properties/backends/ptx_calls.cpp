#include "properties/backends/ptx_calls.h"

namespace kernvet {

std::vector<cuda::ptx::Buffer> buffers_of(const Case& call) {
  std::vector<cuda::ptx::Buffer> buffers;
  for (const auto& [name, tensor] : call.tensors) {
    Index span = tensor.elements() > 0 ? 1 : 0;
    for (int axis = 0; span > 0 && axis < tensor.rank(); ++axis)
      span += (tensor.shape[axis] - 1) * tensor.strides[axis];
    buffers.push_back(
        {name, reinterpret_cast<std::uintptr_t>(tensor.data), span * size_of(tensor.dtype)});
  }
  return buffers;
}

cuda::Gpu emulated_gpu_named(std::string_view device) {
  constexpr std::string_view kPrefix = "emulated:";
  if (device == "emulated") return cuda::gpu_named("sm_80");
  if (device.starts_with(kPrefix)) return cuda::gpu_named(device.substr(kPrefix.size()));
  std::vector<std::string> known{"cuda", "emulated"};
  for (const cuda::Gpu& gpu : cuda::known_gpus().subspan(1))
    known.push_back("emulated:" + gpu.name());
  reject_unknown("device", device, {known.begin(), known.end()});
}

void declare_emulated(Backend& backend) {
  backend.info.emulated = backend.info.runs_ptx = true;
  backend.info.untimed = "it is emulated";
}

void run_ptx_call(cuda::ptx::Executor& executor, const std::function<void()>& launches) try {
  executor.counts = {};
  launches();
} catch (const cuda::ptx::Fault& fault) {
  using enum Outcome::Kind;
  throw Stopped(std::array{memory, race, error, hang}[static_cast<int>(fault.kind)], fault.what());
} catch (const cuda::ptx::Lacking& lacking) {
  throw Stopped(Outcome::Kind::lacking, lacking.what());
}

}  // namespace kernvet
