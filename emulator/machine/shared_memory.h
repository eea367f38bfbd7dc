// A block's shared memory. Each granule (the bytes of the kernel's narrowest access) remembers who
// last wrote it and who has read it since. Ordering says whether a new access races with those.
#pragma once

#include <vector>

#include "emulator/machine/async_work.h"
#include "emulator/machine/suppressions.h"

namespace kernvet::cuda::ptx {

class SharedMemory {
 public:
  struct Layout {
    int bytes = 0;
    int granule = 4;
    // 1, or one for each warp if the kernel synchronizes only some of its warps at a time.
    int read_histories = 1;
    std::vector<std::pair<Word, Word>> gaps;  // [first, last) bytes between its variables
    bool has_async_work = false;  // TMA, wgmma or an mbarrier; it needs a history for each warp
  };

  SharedMemory(const Layout& layout, const Ordering& ordering, Suppressions& suppressions);

  // Makes every byte undefined. The caller passes a barrier before this and after it.
  void start_block(std::byte leftover);
  const std::byte* at(Word address) const { return &bytes_[address]; }

  // These throw Fault. `read` returns whether all of the bytes are defined.
  bool read(Word address, int bytes, const Accessor& who);
  // Several threads may write the same value.
  void write(Word address, int bytes, const Accessor& who, const void* value);
  // An asynchronous copy owns its bytes from its start until it lands.
  void start_copy(Word address, int bytes, const Accessor& who, const void* value);
  void land_copy(Word address, int bytes, const Accessor& who);

  // A TMA copy or a wgmma that `who` starts reads or writes 16 bytes.
  void read_async(Word address, const Accessor& who, AsyncWork& work);
  void write_async(Word address, const Accessor& who, AsyncWork& work, const void* value);
  AsyncAccesses& async() { return async_; }

  bool is_any_defined(Word address, int bytes) const;
  // `source` is the step that gave the undefined value.
  void undefine(Word address, int bytes, Site source);
  // That step again, or `load` if nothing was stored at the address.
  Site source_at(Word address, Site load) const;

 private:
  // Accesses that are not ordered among themselves. The time and site are those of the last.
  struct Touch {
    Word time = 0, warps = 0, lanes = 0;
    Site site = 0;
    bool is_strong : 1 = false, is_swap : 1 = false;
    bool is_copy : 1 = false;       // by cp.async
    bool is_undefined : 1 = false;  // and `site` is the value's source
    bool accumulates : 1 = false, overwrites : 1 = false;
  };
  static constexpr Word kInFlight = ~Word{0}, kGap = kInFlight - 1;  // stand in for a write's time

  void check_place(Word address, int bytes, const Accessor& who, const char* verb) const;
  void check_read(Word granule, const Accessor& who) const;
  void record_write(Word address, int bytes, const Accessor& who, const void* value, Word time);
  bool follows_all(const Accessor& who, const Touch& touch, bool was_read) const;
  void refuse(Word granule, const Accessor& who, const char* verb, const Touch& other,
              const char* did) const;

  const Ordering& ordering_;
  Suppressions& suppressions_;
  int shift_, read_histories_;
  bool has_async_work_;
  AsyncAccesses async_;
  std::vector<std::byte> bytes_;
  std::vector<Touch> writes_, reads_;  // reads_ is [history][granule]
  std::vector<std::pair<Word, Word>> gaps_;
  Word block_start_ = 0;
};

// How many more passes these lanes' accesses need than they would with no conflict.
int bank_conflicts(const Word (&addresses)[kWarp], Word lanes, int bytes);

}  // namespace kernvet::cuda::ptx
