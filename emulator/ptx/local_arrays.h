// nvcc joins a function's local arrays into one variable, its depot, and takes each array's address
// by adding an offset to %SP or %SPL. We add the array's number to that offset, above its 32 bits,
// so that every pointer which is made from it tells which array it must stay in.
#pragma once

#include "emulator/ptx/kernel.h"

namespace kernvet::cuda::ptx {

inline constexpr int kLocalArrayShift = 32, kLocalArrayBits = 15;

class LocalArrays {
 public:
  static bool is_depot(const Variable& variable) {
    return variable.space == Space::local && variable.name.starts_with("__local_depot");
  }
  // Adds the arrays of the depot, which was the last to take local memory, to the kernel's.
  void declare(const Variable& depot, const std::vector<Statement>& body, Kernel& kernel);
  // The statement with its array's number, if it takes an array's address.
  std::optional<Statement> numbered(const Statement& statement) const;

 private:
  std::map<Wide, Wide> numbers_;  // by offset; they count from 1
};

}  // namespace kernvet::cuda::ptx
