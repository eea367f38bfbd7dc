// How an op's cpu.cpp hands its CPU kernels to the backend: it defines NAME_cpu_passes().
#pragma once

#include "optimized/cpu/runtime/runtime.h"
#include "properties/backends/cpu_backend.h"

namespace kernvet {

struct CpuPasses {
  using Pass = void (*)(const Case&, cpu::LayerWorkspace& saved);
  Pass forward;
  Pass backward = nullptr;
};

// `bind` makes the kernel's arguments from a case.
template <auto bind, auto kernel>
void cpu_pass(const Case& call, cpu::LayerWorkspace& /*saved*/) {
  kernel(bind(call), cpu::thread_workspace());
}

}  // namespace kernvet
