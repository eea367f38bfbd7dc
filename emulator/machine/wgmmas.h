// A warp's wgmma instructions, and the registers that they own until they are waited for.
// Compilers move such registers about, which ptxas undoes. So a mov passes the ownership on, and
// any other use is the fault.
#pragma once

#include <deque>
#include <span>

#include "emulator/machine/async_work.h"
#include "emulator/ptx/kernel.h"

namespace kernvet::cuda::ptx {

class Wgmmas {
 public:
  void reset(const Kernel& kernel, AsyncAccesses& async);
  bool has_begun() const { return is_fenced_ || issued_ > 0; }
  Word issued() const { return issued_; }

  void fence() { is_fenced_ = true; }
  // Returns its number, from 1. `a` is empty if it is in shared memory. Throws Fault.
  Word issue(const Warp& warp, std::span<const Operand> sums, std::span<const Operand> a,
             bool adds);
  void commit() { groups_.push_back(issued_); }
  // How many products have ended once only so many groups are left.
  Word count_leaving(Word groups) const;
  void finish(const Warp& warp, Word groups_left);  // throws Fault

  // Before each other step runs. Throws Fault.
  void watch(const Step& step, const Warp& warp, Word lanes);

  // Which warps have seen how many of them end. A warpgroup uses that of its first warp.
  Progress* progress = nullptr;

 private:
  struct Register {
    Word product = 0;  // whose result it holds
    Site site = 0;     // of that product
    Word shape = 0;
    Word written_after = 0;  // waits; 0 if a product wrote it
  };
  struct Borrowed {  // a register of a
    Word product;
    Site site;
    Operand operand;
    Kernel::Row values;
  };

  void require_ready(const Register& read, const Warp& warp, Word lanes) const;

  std::vector<Register> registers_;
  std::deque<Borrowed> borrowed_;
  std::deque<Word> groups_;  // the last product of each that is in flight
  Word issued_ = 0, finished_ = 0, waits_ = 1;
  bool is_fenced_ = false;  // since the last wait
};

}  // namespace kernvet::cuda::ptx
