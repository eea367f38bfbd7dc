// A block's mbarriers. A phase ends when enough threads have arrived, and the bytes that they
// expect have landed. A copy's bytes land as late as they can: when a wait would fail without them.
#pragma once

#include <deque>
#include <map>

#include "emulator/machine/async_work.h"
#include "emulator/ptx/kernel.h"

namespace kernvet::cuda::ptx {

class Mbarriers {
 public:
  explicit Mbarriers(Block& block) : block_(block) {}

  void reset() {
    mbarriers_.clear();
    initialized_ = {};
  }
  // What comes before the block's mbarrier.init instructions, and they themselves.
  const Ordering::Clock& initialized() const { return initialized_; }

  // All of these throw Fault.
  void initialize(Word address, Word count, const Accessor& who);
  void invalidate(Word address, const Accessor& who);
  void expect_bytes(Word address, Index bytes, const Accessor& who);
  void expect_arrival(Word address, const Accessor& who);
  // Returns the number of the phase. With `drops`, later phases expect `count` fewer arrivals.
  Word arrive(Word address, Word count, bool drops, const Accessor& who);
  // An arrival by tcgen05.commit, which tells those who wait that `work`, if any, has reached
  // `count`.
  void arrive_after(Word address, Progress* work, Word count, const Accessor& who);
  // Starts a TMA load or an st.async, whose bytes count toward this phase or a later one.
  AsyncWork& start_copy(Word address, Index bytes, const Accessor& who,
                        AsyncWork::Kind kind = AsyncWork::Kind::load);
  // Ties a cp.async to the mbarrier, so that it has landed when this phase ends.
  AsyncWork& join_copy(Word address, const Accessor& who);
  // Whether the phase with this parity has ended. Parity names the current phase or the one before.
  bool try_wait(Word address, Word parity, const Accessor& who);

  bool has_begun_phase(Word address) const {
    return mbarriers_.at(address).missing_arrivals != mbarriers_.at(address).count;
  }
  bool lacks_bytes(Word address) const { return mbarriers_.at(address).missing_bytes > 0; }
  Site last_copy_to(Word address) const { return mbarriers_.at(address).last_copy; }
  // "the mbarrier at byte 64, whose phase 0 has had 1 of its 2 arrivals"
  std::string describe(Word address) const;

 private:
  struct Copy {
    AsyncWork* work;
    Index bytes;
  };
  struct Mbarrier {
    Word count = 0, missing_arrivals = 0, phase = 0;
    Index missing_bytes = 0;
    Progress* phases = nullptr;
    Ordering::Clock arrived{}, released{};
    std::deque<Copy> copies;                        // that have not landed
    Site last_copy = kNoSite;                       // in this phase
    std::map<Progress*, Word> committed, finished;  // as `arrived` and `released`, for tcgen05
  };

  Mbarrier& at(Word address, const Accessor& who);
  void end_phase_if_complete(Mbarrier& mbarrier);

  Block& block_;
  std::map<Word, Mbarrier> mbarriers_;
  Ordering::Clock initialized_;
};

}  // namespace kernvet::cuda::ptx
