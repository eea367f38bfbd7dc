// A block's shared memory. Each granule (the kernel's smallest access) remembers who last wrote it
// and who has read it since, and Ordering says whether the next access comes after those.
#pragma once

#include <vector>

#include "emulator/machine/async_work.h"

namespace kernvet::cuda::ptx {

class SharedMemory {
 public:
  struct Layout {
    int bytes = 0;
    int granule = 4;
    // More than 1 keeps each warp's reads apart, which barriers among only some warps need.
    int read_histories = 1;
    std::vector<std::pair<Word, Word>> gaps;  // [first, last) bytes between its variables
    bool has_rough_copies = false;  // threads at one instruction may write different values
    bool has_async_work = false;    // TMA, wgmma or an mbarrier; it needs a history for each warp
  };

  SharedMemory(const Layout& layout, const Ordering& ordering);

  // After a barrier, and with asynchronous work before another. All is then NaN, and undefined.
  void start_block();
  const std::byte* at(Word address) const { return &bytes_[address]; }

  // These throw Fault. `read` returns whether all of the bytes are defined.
  bool read(Word address, int bytes, const Accessor& who);
  // Several threads may write the same value.
  void write(Word address, int bytes, const Accessor& who, const void* value);
  // An asynchronous copy owns its bytes from its start until it lands.
  void start_copy(Word address, int bytes, const Accessor& who, const void* value);
  void land_copy(Word address, int bytes, const Accessor& who);

  // A chunk, by the work that `who` starts.
  void read_async(Word address, const Accessor& who, AsyncWork& work);
  void write_async(Word address, const Accessor& who, AsyncWork& work, const void* value);
  AsyncAccesses& async() { return async_; }

  bool is_any_defined(Word address, int bytes) const;
  void undefine(Word address, int bytes);

 private:
  // Accesses that are not ordered among themselves. The time and site are those of the last.
  struct Touch {
    Word time = 0, warps = 0, lanes = 0;
    Site site = 0;
    bool is_strong = false, is_swap = false;
    bool is_copy = false;  // by cp.async
  };
  static constexpr Word kInFlight = ~Word{0}, kGap = kInFlight - 1;  // as a write's time

  void check_place(Word address, int bytes, const Accessor& who, const char* verb) const;
  void check_read(Word granule, const Accessor& who) const;
  void record_write(Word address, int bytes, const Accessor& who, const void* value, Word time);
  bool follows_all(const Accessor& who, const Touch& touch, bool was_read) const;
  [[noreturn]] void refuse(Word granule, const Accessor& who, const char* verb, const Touch& other,
                           const char* did) const;

  const Ordering& ordering_;
  int shift_, read_histories_;
  bool has_rough_copies_, has_async_work_;
  AsyncAccesses async_;
  std::vector<std::byte> bytes_;
  std::vector<Touch> writes_, reads_;  // reads_ is [history][granule]
  std::vector<std::pair<Word, Word>> gaps_;
  Word block_start_ = 0;
};

// The passes beyond the fewest that these lanes need, for accesses of one size.
int bank_conflicts(const Word (&addresses)[kWarp], Word lanes, int bytes);

}  // namespace kernvet::cuda::ptx
