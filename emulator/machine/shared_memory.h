// A block's shared memory. Each granule (the bytes of the kernel's narrowest access) remembers who
// last wrote it and who has read it since. Ordering says whether a new access races with those.
//
// Between two barriers, most bytes are only read, or written once. So flags say what has happened
// to each byte since the last barrier, and an access that meets none of them cannot race. Such
// accesses wait in a log, which reaches the granules only if a later one needs them there.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "emulator/machine/async_work.h"
#include "emulator/machine/shared_patterns.h"
#include "emulator/machine/suppressions.h"

namespace kernvet::cuda::ptx {

class SharedMemory {
 public:
  struct Layout {
    int bytes = 0;
    int granule = 4;
    int rank = 0;                             // of its block
    bool has_partial_barriers = false;        // so that each warp needs its own history of reads
    std::vector<std::pair<Word, Word>> gaps;  // [first, last) bytes between its variables
    bool has_async_work = false;              // TMA, wgmma or an mbarrier
  };

  SharedMemory(const Layout& layout, const Ordering& ordering, Suppressions& suppressions,
               Index& bank_conflicts);

  // Makes every byte undefined. The caller passes a barrier before this and after it.
  void start_block(std::byte leftover);
  const std::byte* at(Word address) const { return &bytes_[address]; }

  // These throw Fault. `read` returns whether all of the bytes are defined.
  bool read(Word address, int bytes, const Accessor& who);
  // Several threads may write the same value.
  void write(Word address, int bytes, const Accessor& who, const void* value);
  // The same for the lanes of an instruction. If `who` has no lanes, each access is its own lane's.
  // `read` returns the lanes that have undefined bytes. `values` has each lane's bytes in turn.
  Word read(const LaneAccess& access, const Accessor& who);
  void write(const LaneAccess& access, const Accessor& who, const std::byte* values);
  // Those count their bank conflicts. This does that alone, once the lanes have been checked.
  const SharedPattern& count_conflicts(const LaneAccess& access);
  // An asynchronous copy owns its bytes from its start until it lands. Its owner keeps it, and this
  // returns whether the granules have it too. If not, they get it on the call of `want_copies`.
  bool start_copies(const LaneAccess& access, const Accessor& who, const std::byte* values);
  void record_copies(const Word* addresses, int bytes, const Accessor& who);
  void land_copies(const Word* addresses, int bytes, const Accessor& who, bool are_recorded);
  std::function<void()> want_copies;

  // A TMA copy or a wgmma that `who` starts reads or writes 16 bytes at each address.
  void read_async(std::span<const Word> addresses, const Accessor& who, AsyncWork& work);
  void write_async(std::span<const Word> addresses, const Accessor& who, AsyncWork& work,
                   const std::byte* values);
  AsyncAccesses& async() { return async_; }

  bool is_any_defined(Word address, int bytes) const;
  // A mask of the undefined ones among the 16 bytes at an aligned address.
  Word undefined_in_chunk(Word address) const {
    return flags_[address / kFlaggedBytes] / kUndefined & 0xFFFF;
  }
  // `source` is the step that gave the undefined value.
  void undefine(Word address, int bytes, Site source);
  // That step again, or `load` if nothing was stored at the address.
  Site source_at(Word address, Site load) const;

 private:
  // Accesses that are not ordered among themselves. The time and site are those of the last.
  struct Touch {
    Word time = 0, warps = 0, lanes = 0;
    Site site : 21 = 0;
    Word is_strong : 1 = 0, is_swap : 1 = 0;
    Word is_copy : 1 = 0;       // by cp.async
    Word is_undefined : 1 = 0;  // and `site` is the value's source
    Word accumulates : 1 = 0, overwrites : 1 = 0, is_for_cluster : 1 = 0;
    Word rank : 4 = 0;  // of the block that `warps` are in

    int id_of(int warp) const { return static_cast<int>(rank) * kMostWarps + warp; }
  };
  static constexpr Word kInFlight = ~Word{0}, kGap = kInFlight - 1;  // stand in for a write's time

  // A word has the flags of 16 bytes, as four masks. Blocked bytes are in a gap, or in flight.
  using Flags = Wide;
  static constexpr Word kFlaggedBytes = SharedPattern::kChunkBytes;
  static constexpr Flags kRead = 1, kWritten = kRead << 16, kUndefined = kRead << 32,
                         kBlocked = kRead << 48,
                         kEveryFlag = kRead | kWritten | kUndefined | kBlocked;
  struct Logged {
    Word addresses[kWarp], lanes;
    int bytes;
    Accessor who;
    Word time, last_meeting;
    bool is_copy = false;

    Logged(Word its_lanes, int its_bytes, const Accessor& by, const Ordering& ordering)
        : lanes(its_lanes),
          bytes(its_bytes),
          who(by),
          time(ordering.now()),
          last_meeting(ordering.last_meeting(by.warp)) {}
  };

  // Both return whether a byte had one of the flags `sought`.
  bool change_flags(Word address, int bytes, Flags sought, Flags set, Flags cleared);
  bool change_flags(const LaneAccess& access, const SharedPattern& pattern, Flags sought, Flags set,
                    Flags cleared);
  void catch_up_with_barrier() {
    if (flagged_barrier_ != ordering_.last_barrier()) clear_flags_and_log();
  }
  void clear_flags_and_log();
  static Touch touch_of(const Accessor& who, Word time) {
    return {.time = time,
            .warps = who.warp_bit(),
            .lanes = who.lanes,
            .site = who.site,
            .is_strong = who.is_strong,
            .is_swap = who.is_swap,
            .accumulates = who.accumulates,
            .overwrites = who.overwrites,
            .is_for_cluster = !who.is_for_block || who.is_for_cluster,
            .rank = static_cast<Word>(who.rank())};
  }
  // These two check an access's place, and that no asynchronous work still uses it.
  void check_lane(Word address, int bytes, const Accessor& who, bool writes);
  void check_lanes(const LaneAccess& access, const Accessor& who, bool writes);
  bool check_granules(Word address, int bytes, const Accessor& who);
  void record_read(Word address, int bytes, const Accessor& who, Word time, Word last_meeting);
  void record_logged_reads();
  void record_logged_writes();
  void set_writes(const Word* addresses, Word lanes, int bytes, const Accessor& who, Touch touch);
  bool repeats_write(const LaneAccess& access, int lane, int earlier, const Accessor& who,
                     const std::byte* values) const;
  // Returns whether they went to the granules.
  bool record_writes(const LaneAccess& access, const Accessor& who, const std::byte* values,
                     Word time);
  void check_proxy_fences(Word address, const Accessor& who, const AsyncWork& work);
  [[noreturn, gnu::cold]] void refuse(Fault::Kind kind, const Accessor& who, const char* verb,
                                      Word address, const std::string& problem,
                                      Site other = kNoSite) const;
  [[noreturn, gnu::cold]] void refuse_place(Word address, int bytes, const Accessor& who,
                                            const char* verb) const;
  void check_place(Word address, int bytes, const Accessor& who, const char* verb) const {
    if (std::size_t{address} + bytes > bytes_.size() || (address & (bytes - 1)) != 0)
      refuse_place(address, bytes, who, verb);
  }
  void check_read(Word granule, const Accessor& who) const;
  void record_write(Word address, int bytes, const Accessor& who, const void* value, Word time);
  bool follows_all(const Accessor& who, const Touch& touch, bool was_read) const;
  void refuse_race(Word granule, const Accessor& who, const char* verb, const Touch& other,
                   const char* did) const;

  const Ordering& ordering_;
  Suppressions& suppressions_;
  Index& bank_conflicts_;
  SharedPatterns patterns_;
  int shift_, rank_;
  bool has_partial_barriers_, has_async_work_;
  AsyncAccesses async_;
  std::vector<std::byte> bytes_;
  std::vector<Touch> writes_;
  std::vector<std::vector<Touch>> reads_;  // histories by granule, each made at its first read
  std::vector<Touch*> reads_of_warp_;
  std::vector<std::pair<Word, Word>> gaps_;
  Word block_start_ = 0;
  std::vector<Flags> flags_;
  std::vector<Logged> logged_reads_, logged_writes_;
  bool has_unrecorded_copies_ = false;
  Word flagged_barrier_ = 0;                          // since which the flags and the log count
  Word first_flagged_ = kAllLanes, end_flagged_ = 0;  // the words that have been changed since
};

}  // namespace kernvet::cuda::ptx
