// The memory that a launch may touch, shared by all of its blocks. Each granule (the bytes of the
// kernel's narrowest store) remembers its last writer, so that two unordered writes of different
// values are found whichever ran first. A read is compared only with earlier writes.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "emulator/machine/ordering.h"

namespace kernvet::cuda::ptx {

using Address = std::uint64_t;

// A tensor, or an allocation. Device addresses are the host's.
struct Buffer {
  std::string name;  // empty if the launch has no known reason to touch it
  Address begin = 0;
  Index bytes = 0;
  bool is_unknown = false;  // see skimming.h
};

class GlobalMemory {
 public:
  struct LastWrite {
    Word block : 31;       // counted from 1; 0 is no write
    Word is_repeated : 1;  // an unordered write before it had the same value
    Word launch_time, block_time;
    Word site : 21, thread : 10, is_strong : 1;
  };
  struct Region {
    std::string name;
    Address begin, end;
    bool is_unknown;
    std::shared_ptr<LastWrite> writes;  // made at the first write, since most regions get none
    std::once_flag makes_writes;
    std::atomic<bool> is_written = false;
  };

  // One block's writes. Blocks are ordered only by a strong write in one and a later strong read in
  // the other, as in a lock. The two need not have the same address.
  class Writer {
   public:
    Writer(GlobalMemory& memory, const Ordering& ordering) : memory_(memory), ordering_(ordering) {}

    void start_block(Word block);
    void acquire();
    void release();

    // Keeps other blocks from writing near the address, until the next `hold` or `let_go`.
    void hold(Address address);
    void let_go() { lock_ = {}; }
    // The caller must `hold` the address. Throws Fault.
    void write(Region& region, Address address, int bytes, const Accessor& who, const void* value);
    // The race of a plain read with an earlier plain write, if any. The address must be held too.
    std::optional<Fault> race_of_read(const Region& region, Address address, int bytes,
                                      const Accessor& who) const;

   private:
    LastWrite* last_write(const Region& region, Address address) const;
    bool follows(const Accessor& who, const LastWrite& last) const;
    Fault race(const Region& region, Address address, const Accessor& who, const LastWrite& last,
               bool writes) const;

    GlobalMemory& memory_;
    const Ordering& ordering_;
    std::unique_lock<std::mutex> lock_;
    Word block_ = 0, acquired_ = 0;
  };

  // `grid` names blocks in messages. `may_synchronize` is true if the kernel has a strong read.
  GlobalMemory(std::vector<Buffer> buffers, int granule, const std::array<Word, 3>& grid,
               bool may_synchronize);

  // The region that holds all of [first, last), or null.
  Region* region_of(Address first, Address last);
  // Throws Fault for an access that is misaligned, or in no region.
  Region& check(Address address, int bytes, const Accessor& who, const char* verb);

 private:
  std::deque<Region> regions_;  // sorted and apart
  int shift_;
  std::array<Word, 3> grid_;
  std::atomic<Word> now_ = 1;
  std::vector<std::atomic<Word>> released_;  // by block
  std::array<std::mutex, 64> locks_;         // by page
};

// "(3, 0, 1)", or "3" in one dimension.
std::string coordinates_of(Word index, const std::array<Word, 3>& extent);

// The 32-byte sectors that these lanes touch.
int sectors_of(const Address (&addresses)[kWarp], Word lanes);

}  // namespace kernvet::cuda::ptx
