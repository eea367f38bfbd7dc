#include "properties/backends/cuda_backend.h"

#include <fmt/core.h>

#include <cstddef>
#include <cstring>

#include "lists/cuda_passes.h"
#include "optimized/cuda/blocks/probe.h"
#include "optimized/cuda/emulated/emulator.h"
#include "optimized/cuda/native/gpu_device.h"
#include "properties/backends/cuda_passes.h"
#include "properties/backends/device_copy.h"
#include "properties/backends/ptx_calls.h"

namespace kernvet {

#define KERNVET_DECLARE(op) Launches op##_launches(const Case& on_host, const Case& on_device);
KERNVET_EACH_CUDA_OP(KERNVET_DECLARE)
#undef KERNVET_DECLARE

namespace {

using cuda::Queue;

std::vector<CudaKernel> usual_kernels() {
#define KERNVET_ENTRY(op) {#op, op##_launches, {.additions = true}},
  return {KERNVET_EACH_CUDA_OP(KERNVET_ENTRY)};
#undef KERNVET_ENTRY
}

// The kernels may touch only the case's tensors and the workspace, which starts as NaN.
void run_emulated(cuda::Emulator& emulator, Binder bind, const Case& call) {
  const Launches launches = bind(call, call);
  const Index bytes = Queue::workspace_bytes(emulator, launches);
  const SharedMemory memory(bytes + 1);  // it cannot be empty
  std::memset(memory.data(), 0xFF, bytes);
  emulator.buffers = buffers_of(call);
  emulator.buffers.push_back(
      {"the workspace", reinterpret_cast<std::uintptr_t>(memory.data()), bytes});
  run_ptx_call(emulator.executor, [&] {
    launches(Queue(emulator, nullptr, {memory.data(), bytes}));
  });
}

// For compute-sanitizer to report: the probe's last word lies beyond its memory.
void overrun(cuda::Device& device) {
  const DeviceMemory memory(offsetof(cuda::Probe, largest));
  run_probe(reinterpret_cast<cuda::Probe*>(memory.data()), Queue(device, nullptr, {}));
  DeviceMemory::synchronize();
}

// Returns the seconds from the first launch to the end of the last.
double run_on_gpu(cuda::Device& device, Binder bind, const Case& call, Index count) {
  const DeviceCopy copy(call);
  Case on_device = call;
  for (auto& [name, tensor] : on_device.tensors) tensor.data = copy.pointer_to(tensor.data);
  const Launches launches = bind(call, on_device);
  const DeviceMemory workspace(Queue::workspace_bytes(device, launches));
  const Queue queue(device, nullptr, {workspace.data(), workspace.bytes()});
  double seconds = 0;
  copy.run([&] {
    seconds = time_calls(
        count, [&] { launches(queue); }, DeviceMemory::synchronize);
  });
  return seconds;
}

}  // namespace

Backend cuda_backend(std::string_view name) {
  const Names parts = split(name, ":");
  const bool emulated = parts[0] != "cuda";
  const Names on_gpu{"cuda", "cuda:own", "cuda:hopper", "cuda:overrun"};
  if (!emulated && !contains(on_gpu, name)) reject_unknown("backend", name, on_gpu);
  const std::string_view suffix = parts.size() > 1 ? name.substr(parts[0].size() + 1) : "sm_90";
  const bool is_hopper = suffix == "hopper";
  const auto emulator =
      emulated ? std::make_shared<cuda::Emulator>(cuda::gpu_named(is_hopper ? "sm_90" : suffix))
               : nullptr;
  std::shared_ptr<cuda::Device> device = emulator;
  if (!emulated) device = cuda::open_gpu(name == "cuda");
  const int arch = device->gpu().arch;
  if (is_hopper && arch != 90)
    throw Unsupported(fmt::format("{} needs an sm_90, and the GPU is an sm_{}", name, arch));
  const std::string summary =
      emulated ? fmt::format("the CUDA kernels' PTX on this CPU, as an sm_{}; not a GPU", arch)
               : fmt::format("sm_{}, {} cuBLASLt", arch,
                             device->library_bytes() > 0 ? "with" : "without");
  Backend backend{{.name = std::string(name),
                   .summary = summary + (is_hopper ? "; warp-specialized attention"
                                                   : "; attention head sizes to 256; no f64"),
                   .declared_options = fmt::format(R"({{"precision":"f64_angles{}"}})",
                                                   arch >= 89 ? "+fp8_sums" : ""),
                   .on_gpu = !emulated,
                   .has_deterministic_mode = true}};
  if (emulated) {
    declare_emulated(backend);
    backend.account = [emulator] { return CallAccount{emulator->executor.counts.by_name()}; };
  }
  const auto products_before = std::make_shared<Index>();
  backend.notes = [=]() -> std::vector<std::string> {
    if (device->library_products() == *products_before) return {};
    return {"cuBLASLt took some of the products"};
  };
  const bool overruns = name == "cuda:overrun";
  for (const auto& [op, binder, support] :
       is_hopper ? std::vector{hopper_kernel()} : usual_kernels()) {
    const Kernel kernel = [=, bind = binder](const Case& call) {
      refuse_other_conventions(call);
      if (emulated) return run_emulated(*emulator, bind, call);
      if (overruns) overrun(*device);
      *products_before = device->library_products();
      run_on_gpu(*device, bind, call, 1);
    };
    backend.add(op, kernel, support);
    backend.timers[std::string(op)] = [=, bind = binder](const Case& call, Index count) {
      return run_on_gpu(*device, bind, call, count);
    };
  }
  return backend;
}

}  // namespace kernvet
