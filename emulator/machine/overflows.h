// Finds a 32-bit index that overflowed on its way to an address, even where the wrapped address
// lies inside the tensor. A hash or a random number may overflow on purpose, so overflowing is no
// fault. Each 32-bit sum and product is kept exactly beside its register, and the fault is to widen
// one that does not fit, and to use the result as an address. Only a skimmed launch pays for this,
// since only it has such large tensors.
#pragma once

#include <vector>

#include "emulator/ptx/kernel.h"

namespace kernvet::cuda::ptx {

class Overflows {
 public:
  void start(const Kernel& kernel);
  // Runs the step, and follows its result.
  void run(const Step& step, Warp& warp, Word lanes);
  // Throws Fault if one of these lanes' addresses comes from an overflow.
  void check_address(const Operand& base, const Warp& warp, Word lanes) const;

 private:
  struct Exact {
    Word lanes = 0;  // that overflowed
    Site site = 0;   // of the step that first did
    // In a 64-bit register, these are the values that did not fit.
    Index values[kWarp];
  };

  const Exact* of(const Operand& operand) const {
    return operand.is_constant || rows_[operand.row].lanes == 0 ? nullptr : &rows_[operand.row];
  }
  Exact narrow_result(const Step& step, const Warp& warp) const;
  Exact wide_result(const Step& step) const;

  std::vector<Exact> rows_;
};

}  // namespace kernvet::cuda::ptx
