// The emulator's side of the stand-in for the CUDA runtime: a plug-in's device memory and launches.
#pragma once

#include "emulator/runtime/executor.h"
#include "emulator/runtime/host.h"

namespace kernvet::cuda::ptx {

class Runtime {
 public:
  Runtime(Executor& executor, std::string ptx) : executor_(executor), module_(std::move(ptx)) {}

  // A process has one such runtime, as it has one stand-in.
  void serve(kernvet_host& host);

  // Runs host code, to which `tensors` are device memory. No exception may cross its frames, and it
  // may abort on a CUDA error. So after a fault its calls seem to succeed, its launches are
  // dropped, and the fault is thrown from here.
  void call(std::vector<Buffer> tensors, const std::function<void()>& host_code);

 private:
  struct Allocation {
    std::unique_ptr<void, void (*)(void*)> memory;
    Buffer buffer;
  };

  std::vector<Buffer> buffers() const;
  bool attempt(const std::function<void()>& work);
  void check_range(const void* memory, Index bytes, const char* call) const;
  void launch(const std::string& name, KernelLaunch launch, Index opted_in, void** arguments);

  Executor& executor_;
  Module module_;
  std::vector<Buffer> tensors_;
  std::map<void*, Allocation> allocations_;
  std::exception_ptr fault_;
};

}  // namespace kernvet::cuda::ptx
