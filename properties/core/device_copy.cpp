#include "properties/core/device_copy.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <cstdlib>

#include "reference/spec/error.h"

namespace kernvet {
namespace {

// Every driver function takes integers and pointers, and returns a CUresult, which is 0 on success.
template <class... Args>
int call_driver(const char* name, Args... args) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = library == nullptr ? nullptr : dlsym(library, name);
  if (function == nullptr)
    throw Unsupported(
        "the plug-in takes CUDA pointers, and there is no CUDA driver (libcuda.so.1)");
  return reinterpret_cast<int (*)(Args...)>(function)(args...);
}

template <class... Args>
void require(const char* name, Args... args) {
  if (const int status = call_driver(name, args...))
    throw Unsupported(fmt::format("{} failed with CUDA error {}", name, status));
}

}  // namespace

void DeviceCopy::require_device() {
  int device = 0;
  void* context = nullptr;
  require("cuInit", 0U);
  require("cuDeviceGet", &device, 0);
  require("cuDevicePrimaryCtxRetain", &context, device);
  require("cuCtxSetCurrent", context);
}

DeviceCopy::DeviceCopy(const Case& placed)
    : host_(*static_cast<const SharedMemory*>(placed.tensors.begin()->second.owner.get())) {
  if (host_.bytes() > Index{1} << 32)
    throw Unsupported("far strides are not yet laid out in CUDA memory");
  const auto bytes = static_cast<std::size_t>(host_.bytes());
  require("cuMemAlloc_v2", &device_, bytes);
  require("cuMemcpyHtoD_v2", device_, host_.data(), bytes);
  require("cuCtxSynchronize");  // a copy from pageable memory may return before it has landed
}

DeviceCopy::~DeviceCopy() {
  try {
    call_driver("cuMemFree_v2", device_);
  } catch (const Unsupported&) {  // the driver was there a moment ago
  }
}

void* DeviceCopy::pointer_to(const void* on_host) const {
  return device_ + (static_cast<const std::byte*>(on_host) - host_.data());
}

void DeviceCopy::copy_back() const {
  int status = call_driver("cuCtxSynchronize");
  if (status == 0)
    status = call_driver("cuMemcpyDtoH_v2", host_.data(), device_,
                         static_cast<std::size_t>(host_.bytes()));
  if (status == 0) return;
  fmt::print(stderr, "kernvet: the kernel ended with CUDA error {}\n", status);
  std::_Exit(1);
}

}  // namespace kernvet
