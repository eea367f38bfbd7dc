// A Blackwell block's tensor memory: 512 columns of 128 lanes, with a word in each cell. It starts
// undefined, must be allocated and freed, and is reached only by asynchronous work. Each 16 lanes
// of a column remember the work that last wrote them, and that has read them since.
//
// A thread's tcgen05.mma and tcgen05.cp run in order, and so do a warp's tcgen05.ld and tcgen05.st.
// Any other work on the same cells must first be known to have ended, and so must a product whose
// sums are another's operand.
#pragma once

#include <map>

#include "emulator/machine/async_work.h"
#include "emulator/ptx/kernel.h"

namespace kernvet::cuda::ptx {

// Work that ends in the order in which it was issued.
struct WorkQueue {
  Progress* ended = nullptr;
  Word issued = 0;

  AsyncWork& issue(AsyncWork::Kind kind, const Accessor& who, AsyncAccesses& async) {
    if (ended == nullptr) ended = &async.new_progress();
    return async.start({kind, who, ended, ++issued});
  }
};

// A warp's tcgen05.ld. The GPU holds back any use of a load's registers, so a load has also ended
// once a value that comes from it has been stored. Mere arithmetic may be moved past a barrier.
class TensorLoads : public WorkQueue {
 public:
  bool is_any_running() const { return finished_ < issued; }
  void note_results(const Step& load, const Warp& warp);
  void watch(const Step& step, const Warp& warp);
  void finish(Word count, const Warp& warp);

 private:
  std::vector<Word> sources_;  // by register: the latest load that its value comes from
  Word finished_ = 0;
};

class TensorMemory {
 public:
  static constexpr Word kLanes = 128, kColumns = 512, kStrip = 16;
  struct Patch {
    Word lane, lanes;  // multiples of kStrip
    Word column, columns;
  };

  explicit TensorMemory(Block& block);
  void start_block();

  // All of these throw Fault. The first gives the address, unless the columns are not free yet.
  std::optional<Word> allocate(Word columns, const Accessor& who);
  void free(Word address, Word columns, const Accessor& who);
  // Ends the use of columns, as `free` does. A pair's first tcgen05.dealloc ends it for both.
  void retire(Word address, Word columns, const Accessor& who);
  void read(const Patch& patch, AsyncWork& work);
  void write(const Patch& patch, AsyncWork& work);
  void require_all_freed() const;
  void forbid_allocation(Site site) { relinquished_at_ = site; }

  Word* column(Word index) { return &cells_[index * kLanes]; }
  // The lanes of a strip that hold undefined values.
  std::uint16_t& undefined(Word lane, Word column) { return strip_at(lane, column).undefined; }
  void set_undefined(Word lane, Word column, bool is_undefined) {
    std::uint16_t& mask = undefined(lane, column);
    mask = (mask & ~(1U << lane % kStrip)) | Word{is_undefined} << lane % kStrip;
  }

  WorkQueue& products_of(int thread) { return products_[thread]; }  // and its copies
  TensorLoads& loads_of(int warp) { return loads_[warp]; }
  WorkQueue& stores_of(int warp) { return stores_[warp]; }

  Word calls = 0;  // how often the block has allocated or freed

 private:
  static constexpr Word kLeastColumns = 32;
  struct Strip {
    AsyncWork* write = nullptr;
    std::vector<AsyncWork*> reads;  // the latest of each queue
    std::uint16_t undefined = 0xFFFF;
  };

  Strip& strip_at(Word lane, Word column) { return strips_[lane / kStrip * kColumns + column]; }
  [[noreturn]] void refuse_unallocated(Word column, const Accessor& who, const char* verb) const;
  void require_usable(const Patch& patch, const Accessor& who, const char* verb) const;
  void require_done(AsyncWork* earlier, const Accessor& who, const char* verb, Word lane,
                    Word column, bool is_reading) const;

  Block& block_;
  std::vector<Word> cells_;
  std::vector<Strip> strips_;
  std::array<std::optional<Accessor>, kColumns / kLeastColumns> allocated_by_;
  std::array<Site, kColumns / kLeastColumns> retired_at_{};
  Site relinquished_at_ = kNoSite;
  Word last_allocation_ = kColumns;  // its columns
  std::map<int, WorkQueue> products_;
  std::array<TensorLoads, kMostWarps> loads_;
  std::array<WorkQueue, kMostWarps> stores_;
};

}  // namespace kernvet::cuda::ptx
