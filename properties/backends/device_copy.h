// Memory on a CUDA device. The driver is loaded at run time, so nothing here needs CUDA to build or
// to start.
#pragma once

#include <functional>

#include "properties/worker/placement.h"

namespace kernvet {

class DeviceMemory {
 public:
  // Waits for the device. A CUDA error spoils the context, so it throws a Stopped crash.
  static void synchronize();

  explicit DeviceMemory(Index bytes);  // every byte starts as 0xFF
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory();

  std::byte* data() const { return data_; }
  Index bytes() const { return bytes_; }
  void upload(const void* from) const;
  void download(void* to) const;  // waits for the device first

 private:
  std::byte* data_ = nullptr;
  Index bytes_;
};

// A placed case's whole memory, guards included.
class DeviceCopy {
 public:
  static void require_device();     // throws Unsupported, saying why
  static int compute_capability();  // 90 for an sm_90

  explicit DeviceCopy(const Case& placed);  // as a worker receives it

  void* pointer_to(const void* on_host) const;
  // Copies the memory back afterwards. If the kernel throws, a spoiled context comes first.
  void run(const std::function<void()>& kernel) const;

 private:
  const SharedMemory& host_;
  DeviceMemory device_;
};

}  // namespace kernvet
