// The steps that a guard decides on, up to where all ways from it meet again.
#pragma once

#include <optional>

#include "emulator/ptx/kernel.h"

namespace kernvet::cuda::ptx {

struct Fork {
  std::vector<Operand> assigned;  // on any of the ways
  bool writes_local_memory = false, has_atomic = false;
  Site join = 0;
};

// Empty if a way does what another thread can notice: a store, a barrier, a shuffle or an exit.
std::optional<Fork> private_fork_at(const Kernel& kernel, Site site);
// Whether the guard decides on an atomic, and on nothing before it that another thread can notice.
bool is_guard_of_atomic(const Kernel& kernel, Site site);

}  // namespace kernvet::cuda::ptx
