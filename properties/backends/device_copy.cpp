#include "properties/backends/device_copy.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include "properties/worker/protocol.h"
#include "support/error.h"

namespace kernvet {
namespace {

// Every driver function takes integers and pointers, and returns a CUresult, which is 0 on success.
template <class... Args>
int call_driver(const char* name, Args... args) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = library == nullptr ? nullptr : dlsym(library, name);
  if (function == nullptr)
    throw Unsupported("the kernel takes CUDA pointers, and there is no CUDA driver (libcuda.so.1)");
  return reinterpret_cast<int (*)(Args...)>(function)(args...);
}

template <class... Args>
void require(const char* name, Args... args) {
  if (const int status = call_driver(name, args...))
    throw Unsupported(fmt::format("{} failed with CUDA error {}", name, status));
}

void end_on_error(int status) {
  if (status != 0) throw Stopped(Outcome::Kind::crash, fmt::format("CUDA error {}", status));
}

Index size_without_far_strides(const SharedMemory& memory) {
  if (memory.bytes() > Index{1} << 32)
    throw Unsupported("far strides are not yet laid out in CUDA memory");
  return memory.bytes();
}

}  // namespace

void DeviceMemory::synchronize() { end_on_error(call_driver("cuCtxSynchronize")); }

DeviceMemory::DeviceMemory(Index bytes) : bytes_(bytes) {
  if (bytes == 0) return;
  require("cuMemAlloc_v2", &data_, bytes);
  end_on_error(call_driver("cuMemsetD8_v2", data_, 0xFF, bytes));
}

DeviceMemory::~DeviceMemory() {
  try {
    if (data_ != nullptr) call_driver("cuMemFree_v2", data_);
  } catch (const Unsupported&) {  // the driver was there a moment ago
  }
}

void DeviceMemory::upload(const void* from) const {
  require("cuMemcpyHtoD_v2", data_, from, bytes_);
  synchronize();  // a copy from pageable memory may return before it has landed
}

void DeviceMemory::download(void* to) const {
  synchronize();
  end_on_error(call_driver("cuMemcpyDtoH_v2", to, data_, bytes_));
}

void DeviceCopy::require_device() {
  int device = 0;
  void* context = nullptr;
  require("cuInit", 0U);
  require("cuDeviceGet", &device, 0);
  require("cuDevicePrimaryCtxRetain", &context, device);
  require("cuCtxSetCurrent", context);
}

int DeviceCopy::compute_capability() {
  constexpr int kMajor = 75, kMinor = 76;  // of CUdevice_attribute
  int device = 0, major = 0, minor = 0;
  require("cuDeviceGet", &device, 0);
  require("cuDeviceGetAttribute", &major, kMajor, device);
  require("cuDeviceGetAttribute", &minor, kMinor, device);
  return 10 * major + minor;
}

DeviceCopy::DeviceCopy(const Case& placed)
    : host_(memory_of(placed)), device_(size_without_far_strides(host_)) {
  device_.upload(host_.data());
}

void DeviceCopy::run(const std::function<void()>& kernel) const {
  try {
    kernel();
  } catch (const std::exception&) {
    DeviceMemory::synchronize();
    throw;
  }
  device_.download(host_.data());
}

void* DeviceCopy::pointer_to(const void* on_host) const {
  return device_.data() + (static_cast<const std::byte*>(on_host) - host_.data());
}

}  // namespace kernvet
