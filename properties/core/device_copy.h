// A placed case's whole memory, guards included, on a CUDA device. The driver is loaded at run
// time, so nothing here needs CUDA to build or to start.
#pragma once

#include <cstdint>

#include "properties/core/placement.h"

namespace kernvet {

class DeviceCopy {
 public:
  static void require_device();  // throws Unsupported, saying why

  explicit DeviceCopy(const Case& placed);  // as a worker receives it
  DeviceCopy(const DeviceCopy&) = delete;
  DeviceCopy& operator=(const DeviceCopy&) = delete;
  ~DeviceCopy();

  void* pointer_to(const void* on_host) const;
  // Waits for the device first. A CUDA error spoils the context, so it ends the process.
  void copy_back() const;

 private:
  const SharedMemory& host_;
  std::byte* device_ = nullptr;
};

}  // namespace kernvet
