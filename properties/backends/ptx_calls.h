// What the backends that run PTX have in common: an executor, and its faults as findings.
#pragma once

#include "emulator/ptx/executor.h"
#include "properties/worker/protocol.h"

namespace kernvet {

// Each tensor, from its first element to its last.
std::vector<cuda::ptx::Buffer> buffers_of(const Case& call);

// "emulated" is an sm_80. Throws InvalidInput for any device but "emulated" and "emulated:sm_NN".
cuda::Gpu emulated_gpu_named(std::string_view device);

Outcome::Kind outcome_of(cuda::emulated::Fault::Kind kind);

class PtxCalls {
 public:
  explicit PtxCalls(const cuda::Gpu& gpu) : executor(gpu) {}

  // Declares that the backend is emulated, and gives it the counts. It must not outlive this.
  void attach_to(Backend& backend);
  // One call of a kernel. Throws Stopped where the executor throws.
  void run(const std::function<void()>& launches);

  cuda::ptx::Executor executor;
};

}  // namespace kernvet
