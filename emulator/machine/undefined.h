// Follows values that came from shared or tensor memory that nothing wrote, from a lane that took
// no part in a shuffle, or from a global read that raced with a write. Compilers load such values
// ahead of a test and drop them, so the load is no fault. The fault is to store one in global
// memory, or to let it decide an address, or a branch whose effect another thread can notice. A
// warp pays for this only once it has met such a value.
#pragma once

#include <vector>

#include "emulator/machine/fault.h"
#include "emulator/ptx/kernel.h"

namespace kernvet::cuda::ptx {

class Undefined {
 public:
  struct Lanes {
    Word mask = 0;
    Site source = kNoSite;

    Lanes operator&(Word others) const { return {mask & others, source}; }
    Lanes operator|(const Lanes& other) const {
      return {mask | other.mask, mask != 0 ? source : other.source};
    }
  };

  bool is_any() const { return !rows_.empty(); }
  void forget() {
    rows_.clear();
    local_.clear();
    races_.clear();
    misled_ = {};
  }
  // What to report if a value that this step loaded is used.
  void explain(Site load, const Fault& race) { races_.insert_or_assign(load, race); }

  // The lanes that a racing read has steered, so that all that they go on to store hangs on it.
  Lanes misled() const { return misled_; }

  Lanes of(const Operand& operand) const {
    return operand.is_constant || operand.row >= rows_.size() ? Lanes() : rows_[operand.row];
  }
  // Records which of the operand's `written` lanes now hold an undefined value.
  void set(const Operand& operand, Word written, const Lanes& undefined) {
    if (operand.row >= rows_.size()) {
      if ((undefined.mask & written) == 0) return;
      rows_.resize(operand.row + 1);
    }
    rows_[operand.row] = (undefined & written) | (rows_[operand.row] & ~written);
  }

  // The same for some bytes of one lane's local memory. They count as undefined if all of them are.
  Lanes of_local(Wide address, int bytes, int lane) const;
  void set_local(Wide address, int bytes, Word written, const Lanes& undefined);

  // The lanes in which an undefined guard decides whether the step is run, or its branch is taken.
  // They are to go on at `join`, and all that either way assigns has been made undefined.
  struct Steered {
    Word lanes = 0;
    Site join = 0;
  };
  // This and the next two throw Fault.
  Steered steer(const Step& step, Warp& warp, Word active);
  // Marks the step's results as its `passes` says, before it runs.
  void pass_on(const Step& step, Warp& warp, Word active, Word lanes);
  static void forbid(const Lanes& undefined, Warp& warp, const char* use);

 private:
  static const Fault* race_of(Site source, Warp& warp);

  std::vector<Lanes> rows_, local_;  // by register, and by byte
  std::map<Site, Fault> races_;
  Lanes misled_;
};

}  // namespace kernvet::cuda::ptx
