// What the backends that run PTX have in common: an executor, and its faults as findings.
#pragma once

#include "emulator/runtime/executor.h"
#include "properties/worker/protocol.h"

namespace kernvet {

// Each tensor, from its first element to its last.
std::vector<cuda::ptx::Buffer> buffers_of(const Case& call);

// "emulated" is an sm_80. Throws InvalidInput for any device but "emulated" and "emulated:sm_NN".
cuda::Gpu emulated_gpu_named(std::string_view device);

void declare_emulated(Backend& backend);

// Runs one call of a backend, with fresh counts. The executor's faults are thrown as Stopped.
void run_ptx_call(cuda::ptx::Executor& executor, const std::function<void()>& launches);

}  // namespace kernvet
