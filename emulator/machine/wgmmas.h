// A warp may not touch the registers of a wgmma until it has waited for that wgmma. Compilers do
// copy them with a mov, which ptxas then removes. So a mov passes the restriction on to its result,
// and any other use is a race.
#pragma once

#include <deque>
#include <span>

#include "emulator/machine/async_work.h"
#include "emulator/ptx/kernel.h"

namespace kernvet::cuda::ptx {

class Wgmmas {
 public:
  void reset(const Kernel& kernel, AsyncAccesses& async);
  bool has_begun() const { return fences_ > 0; }  // with the wgmma.fence that must come first
  Word issued() const { return issued_; }

  void fence() {
    is_fenced_ = true;
    ++fences_;
  }
  // Returns the wgmma's number, from 1. `a` is empty if it is in shared memory. Throws Fault.
  Word issue(const Warp& warp, std::span<const Operand> sums, std::span<const Operand> a,
             bool adds);
  void commit() { groups_.push_back(issued_); }
  // How many wgmmas have ended once all but the latest `groups` committed groups have.
  Word count_leaving(Word groups) const;
  void finish(const Warp& warp, Word groups_left);  // throws Fault

  // Throws Fault if a step that is no wgmma reads the result of one that is in flight.
  void watch(const Step& step, const Warp& warp, Word lanes);

  // How many wgmmas each warp has waited for. A warpgroup shares the record of its first warp.
  Progress* progress = nullptr;

 private:
  struct Register {
    Word product = 0;        // the number of the wgmma whose result it holds, or 0
    Site site = 0;           // of that wgmma
    Word shape = 0;          // that wgmma's count of accumulator registers
    Word written_after = 0;  // `waits_` when an ordinary instruction wrote it; 0 if a wgmma did
    Word loaded_after = 0;   // `fences_` at the latest shared load that its value comes from
  };
  struct Borrowed {  // a register of operand a, which must keep its value until the wait
    Word product;
    Site site;
    Operand operand;
    Kernel::Row values;
  };

  void require_ready(const Register& read, const Warp& warp, Word lanes) const {
    if (read.product > finished_) refuse_use(read, warp, lanes);
  }
  [[noreturn]] static void refuse_use(const Register& read, const Warp& warp, Word lanes);

  std::vector<Register> registers_;
  std::deque<Borrowed> borrowed_;
  std::deque<Word> groups_;  // the last wgmma of each committed group that is in flight
  Word issued_ = 0, finished_ = 0, waits_ = 1, fences_ = 0;
  bool is_fenced_ = false;  // a wgmma.fence has run since the last wait
};

}  // namespace kernvet::cuda::ptx
