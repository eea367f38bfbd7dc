#include "properties/backends/cuda_backend.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "emulator/source/emulator.h"
#include "lists/cuda_passes.h"
#include "optimized/cuda/blocks/probe.h"
#include "optimized/cuda/kernels/ptx_device.h"
#include "optimized/cuda/native/gpu_device.h"
#include "properties/backends/cuda_passes.h"
#include "properties/backends/device_copy.h"
#include "properties/backends/ptx_calls.h"
#include "reference/spec/checks.h"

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

// The workspace starts as NaN, and ends in a guard.
void run_emulated(cuda::Device& device, Binder bind, const Case& call, PtxCalls* ptx) {
  const Launches launches = bind(call, call);
  const Index bytes = Queue::workspace_bytes(device, launches);
  const SharedMemory memory(bytes + 4096);
  std::memset(memory.data(), 0xFF, memory.bytes());
  const auto launch = [&] { launches(Queue(device, nullptr, {memory.data(), bytes})); };
  if (ptx == nullptr) {
    launch();
  } else {
    std::vector<cuda::ptx::Buffer> buffers = buffers_of(call);
    buffers.push_back({"the workspace", reinterpret_cast<std::uintptr_t>(memory.data()), bytes});
    static_cast<cuda::PtxDevice&>(device).buffers = std::move(buffers);
    ptx->run(launch);
  }
  if (std::count(memory.data() + bytes, memory.data() + memory.bytes(), std::byte{0xFF}) != 4096)
    throw cuda::DeviceError("a kernel wrote past its workspace");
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
  const bool from_ptx = parts[0] == "cuda-ptx", emulated = from_ptx || parts[0] == "cuda-emulated";
  const Names on_gpu{"cuda", "cuda:own", "cuda:hopper", "cuda:overrun"};
  if (!emulated && !contains(on_gpu, name)) reject_unknown("backend", name, on_gpu);
  if (name == "cuda-emulated:hopper")
    reject("the kernel for Hopper runs only from its PTX: use cuda-ptx:hopper");
  const bool is_hopper = name == "cuda:hopper" || name == "cuda-ptx:hopper";
  const auto emulated_gpu = [&] {
    return cuda::gpu_named(parts.size() > 1 && !is_hopper ? name.substr(parts[0].size() + 1)
                                                          : "sm_90");
  };
  const auto ptx = from_ptx ? std::make_shared<PtxCalls>(emulated_gpu()) : nullptr;
  const std::shared_ptr<cuda::Device> device =
      from_ptx   ? std::make_unique<cuda::PtxDevice>(ptx->executor)
      : emulated ? std::make_unique<cuda::Emulator>(emulated_gpu())
                 : cuda::open_gpu(name == "cuda");
  const int arch = device->gpu().arch;
  if (is_hopper && arch != 90)
    throw Unsupported(fmt::format("{} needs an sm_90, and the GPU is an sm_{}", name, arch));
  const std::string summary =
      emulated ? fmt::format("the CUDA kernels{} on this CPU, as an sm_{}; not a GPU",
                             from_ptx ? "' PTX" : "", arch)
               : fmt::format("sm_{}, {} cuBLASLt", arch,
                             device->library_bytes() > 0 ? "with" : "without");
  Backend backend{{.name = std::string(name),
                   .summary = summary + (is_hopper ? "; warp-specialized attention"
                                                   : "; attention head sizes to 256; no f64"),
                   .declared_options = fmt::format(R"({{"precision":"f64_angles{}"}})",
                                                   arch >= 89 ? "+fp8_sums" : ""),
                   .untimed = emulated ? "it is emulated" : "",
                   .on_gpu = !emulated,
                   .has_deterministic_mode = true,
                   .emulated = emulated}};
  if (ptx) ptx->attach_to(backend);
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
      if (emulated) return run_emulated(*device, bind, call, ptx.get());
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
