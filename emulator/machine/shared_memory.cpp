#include "emulator/machine/shared_memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "emulator/machine/vectorized.h"
#include "emulator/ptx/kernel.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr std::size_t kMostLogged = 2048;

Accessor by_lane(Accessor who, int lane) {
  if (who.lanes == 0) who.lanes = Word{1} << lane;
  return who;
}

void keep_bits(Wide* words, Word count, Wide kept) {
#pragma omp simd
  for (Word i = 0; i < count; ++i) words[i] &= kept;
}

void narrow_addresses(const Address* __restrict from, Word* __restrict to) {
  for (int lane = 0; lane < kWarp; ++lane) to[lane] = static_cast<Word>(from[lane]);
}

}  // namespace

SharedMemory::SharedMemory(const Layout& layout, const Ordering& ordering,
                           Suppressions& suppressions, Index& bank_conflicts)
    : ordering_(ordering),
      suppressions_(suppressions),
      bank_conflicts_(bank_conflicts),
      shift_(std::countr_zero<Word>(layout.granule)),
      rank_(layout.rank),
      has_partial_barriers_(layout.has_partial_barriers),
      has_async_work_(layout.has_async_work),
      async_(has_async_work_ ? layout.bytes : 0, layout.rank, ordering),
      bytes_(layout.bytes),
      writes_((layout.bytes + layout.granule - 1) >> shift_),
      reads_of_warp_(ordering.end_of_ids()),
      flags_(layout.bytes / kFlaggedBytes + 1) {
  for (const auto& [first, last] : layout.gaps) {
    for (Word i = (first + layout.granule - 1) >> shift_; i < last >> shift_; ++i) {
      writes_[i].time = kGap;
      change_flags(i << shift_, layout.granule, 0, kBlocked, 0);
    }
  }
  if (has_async_work_) gaps_ = layout.gaps;
}

void SharedMemory::start_block(std::byte leftover) {
  std::ranges::fill(bytes_, leftover);
  for (Flags& each : flags_) each |= 0xFFFF * kUndefined;
  block_start_ = ordering_.now();
  async_.start_block();
  // TMA and wgmma check only touched chunks, so this makes them notice a gap between variables.
  for (const auto& [first, last] : gaps_) async_.touch(first, static_cast<int>(last - first));
}

[[gnu::always_inline]] inline bool SharedMemory::change_flags(Word address, int bytes, Flags sought,
                                                              Flags set, Flags cleared) {
  const Flags mask = ((Flags{1} << std::min<Word>(bytes, kFlaggedBytes)) - 1)
                     << address % kFlaggedBytes;
  const Word first = address / kFlaggedBytes, end = (address + bytes - 1) / kFlaggedBytes + 1;
  first_flagged_ = std::min(first_flagged_, first);
  end_flagged_ = std::max(end_flagged_, end);
  Flags found = 0;
  for (Word i = first; i < end; ++i) {
    found |= flags_[i] & mask * sought;
    flags_[i] = (flags_[i] | mask * set) & ~(mask * cleared);
  }
  return found != 0;
}

[[gnu::always_inline]] inline bool SharedMemory::change_flags(const LaneAccess& access,
                                                              const SharedPattern& pattern,
                                                              Flags sought, Flags set,
                                                              Flags cleared) {
  first_flagged_ = std::min<Word>(first_flagged_, access.lowest / kFlaggedBytes);
  end_flagged_ =
      std::max<Word>(end_flagged_, (access.highest + access.bytes - 1) / kFlaggedBytes + 1);
  Flags* const flags = &flags_[access.lowest / kFlaggedBytes];
  Flags found = 0;
  for (const auto [number, bytes] : std::span(pattern.chunks, pattern.chunk_count)) {
    const Flags own = bytes * kEveryFlag;
    found |= flags[number] & own;
    flags[number] = (flags[number] | (own & 0xFFFF * set)) & ~(own & 0xFFFF * cleared);
  }
  return (found & 0xFFFF * sought) != 0;
}

const SharedPattern& SharedMemory::count_conflicts(const LaneAccess& access) {
  const SharedPattern& pattern = patterns_.of(access);
  bank_conflicts_ += pattern.bank_conflicts;
  return pattern;
}

void SharedMemory::clear_flags_and_log() {
  flagged_barrier_ = ordering_.last_barrier();
  logged_reads_.clear();
  logged_writes_.clear();
  if (first_flagged_ < end_flagged_) {
    run_vectorized<keep_bits>(&flags_[first_flagged_], end_flagged_ - first_flagged_,
                              0xFFFF * (kUndefined | kBlocked));
  }
  first_flagged_ = kAllLanes;
  end_flagged_ = 0;
}

void SharedMemory::refuse(Fault::Kind kind, const Accessor& who, const char* verb, Word address,
                          const std::string& problem, Site other) const {
  throw Fault(kind, fmt::format("{} {}, {}", verb, name_of_shared(address, rank_, who), problem),
              who.first_thread(), other);
}

void SharedMemory::refuse_place(Word address, int bytes, const Accessor& who,
                                const char* verb) const {
  if (std::size_t{address} + bytes > bytes_.size()) {
    if (const Word rank = address >> kRankShift;
        rank < kMostRanks && rank != 0 && address % (1 << kRankShift) < bytes_.size()) {
      refuse(Fault::Kind::memory, who, verb, address,
             fmt::format("which is an address in the block with rank {}: the cluster has no such "
                         "block, or this instruction cannot reach it",
                         rank));
    }
    refuse(Fault::Kind::memory, who, verb, address,
           fmt::format("outside the launch's {} bytes", bytes_.size()));
  }
  refuse(Fault::Kind::memory, who, verb, address, fmt::format("misaligned for {} bytes", bytes));
}

inline void SharedMemory::check_lane(Word address, int bytes, const Accessor& who, bool writes) {
  check_place(address, bytes, who, writes ? "writes" : "reads");
  if (!has_async_work_) return;
  writes ? async_.check_write(address, bytes, who) : async_.check_read(address, bytes, who);
  async_.touch(address, bytes);
}

void SharedMemory::refuse_race(Word granule, const Accessor& who, const char* verb,
                               const Touch& other, const char* did) const {
  const Word address = granule << shift_;
  if (other.time == kGap)
    refuse(Fault::Kind::memory, who, verb, address, "outside every shared variable");
  if (suppressions_.passes_over(who.site, other.site)) return;
  const Accessor first{other.id_of(std::countr_zero(other.warps)), other.lanes};
  const std::string name = (std::has_single_bit(other.warps) && std::has_single_bit(other.lanes)
                                ? fmt::format("thread {}", first.first_thread())
                                : "other threads") +
                           name_of_other_block(first.rank(), who);
  refuse(Fault::Kind::race, who, verb, address,
         other.time == kInFlight ? fmt::format("but {} has not waited for its copy to there", name)
                                 : fmt::format("which {} {} with no barrier since", name, did),
         other.site);
}

bool SharedMemory::follows_all(const Accessor& who, const Touch& touch, bool was_read) const {
  bool follows = true;
  for_each_bit(touch.warps, [&](int warp) {
    follows =
        follows && ordering_.follows(who, touch.id_of(warp), touch.lanes, touch.time, was_read);
  });
  return follows;
}

// Where several threads wrote one value, it is enough to come after one of them.
void SharedMemory::check_read(Word granule, const Accessor& who) const {
  const Touch& write = writes_[granule];
  bool follows = (who.is_strong && write.is_strong) || write.is_swap;
  const Word lane = (write.lanes & who.lanes) != 0 ? write.lanes & who.lanes : write.lanes;
  for_each_bit(write.warps, [&](int warp) {
    follows = follows || ordering_.follows(who, write.id_of(warp), lane & -lane, write.time, false);
  });
  if (!follows || write.time >= kGap) refuse_race(granule, who, "reads", write, "wrote");
}

// Returns whether all of the bytes are defined.
bool SharedMemory::check_granules(Word address, int bytes, const Accessor& who) {
  if (change_flags(address, bytes, kWritten | kBlocked, 0, 0)) {
    record_logged_writes();
    for (Word i = address >> shift_, end = (address + bytes) >> shift_; i != end; ++i) {
      if (writes_[i].time >= ordering_.last_barrier()) check_read(i, who);
    }
  }
  return !change_flags(address, bytes, kUndefined, 0, 0);
}

void SharedMemory::record_read(Word address, int bytes, const Accessor& who, Word time,
                               Word last_meeting) {
  const Word barrier = ordering_.last_barrier(), warp = who.warp_bit();
  Touch*& history = reads_of_warp_[has_partial_barriers_ ? who.warp : 0];
  if (history == nullptr) history = reads_.emplace_back(writes_.size()).data();
  Touch* const reads = history;
  for (Word i = address >> shift_, end = (address + bytes) >> shift_; i != end; ++i) {
    const Touch last = reads[i];
    const bool replaces = last.time < barrier || (last.warps == warp && last.time < last_meeting &&
                                                  follows_all(who, last, true));
    reads[i] = {time, warp | (replaces ? 0 : last.warps), who.lanes | (replaces ? 0 : last.lanes),
                who.site, who.is_strong && (replaces || last.is_strong != 0)};
    reads[i].rank = who.rank();
  }
}

void SharedMemory::record_logged_reads() {
  for (const Logged& read : logged_reads_) {
    for_each_bit(read.lanes, [&](int lane) {
      record_read(read.addresses[lane], read.bytes, by_lane(read.who, lane), read.time,
                  read.last_meeting);
    });
  }
  logged_reads_.clear();
}

bool SharedMemory::read(Word address, int bytes, const Accessor& who) {
  check_lane(address, bytes, who, false);
  catch_up_with_barrier();
  record_logged_reads();
  change_flags(address, bytes, 0, kRead, 0);
  record_read(address, bytes, who, ordering_.now(), ordering_.last_meeting(who.warp));
  return check_granules(address, bytes, who);
}

inline void SharedMemory::check_lanes(const LaneAccess& access, const Accessor& who, bool writes) {
  catch_up_with_barrier();
  const bool fits = access.is_aligned && access.highest < bytes_.size() &&
                    access.highest + access.bytes <= bytes_.size();
  for_each_bit(fits && !has_async_work_ ? 0 : access.lanes, [&](int lane) {
    const auto address = static_cast<Word>(std::min<Address>(access.addresses[lane], kAllLanes));
    check_lane(address, access.bytes, by_lane(who, lane), writes);
  });
}

Word SharedMemory::read(const LaneAccess& access, const Accessor& who) {
  check_lanes(access, who, false);
  Word undefined = 0;
  if (change_flags(access, count_conflicts(access), kWritten | kUndefined | kBlocked, kRead, 0)) {
    for_each_bit(access.lanes, [&](int lane) {
      if (!check_granules(access.addresses[lane], access.bytes, by_lane(who, lane)))
        undefined |= Word{1} << lane;
    });
  }
  Logged& logged = logged_reads_.emplace_back(access.lanes, access.bytes, who, ordering_);
  run_vectorized<narrow_addresses>(access.addresses, logged.addresses);
  // After only some lanes have met, what a read replaces depends on when it is recorded.
  if (ordering_.has_partial_meeting(who.warp) || logged_reads_.size() == kMostLogged)
    record_logged_reads();
  return undefined;
}

void SharedMemory::record_write(Word address, int bytes, const Accessor& who, const void* value,
                                Word time) {
  if (change_flags(address, bytes, kRead, time == kInFlight ? kBlocked : kWritten, kUndefined))
    record_logged_reads();
  record_logged_writes();
  const Word barrier = ordering_.last_barrier();
  const Touch own = touch_of(who, time);
  const auto races_with = [&](const Touch& other, bool was_read) {
    const bool is_in_scope =
        was_read || other.rank == own.rank || (own.is_for_cluster && other.is_for_cluster);
    return other.time >= barrier &&
           (other.time >= kGap ||
            (!(who.is_strong && other.is_strong && is_in_scope && who.commutes_with(other)) &&
             !follows_all(who, other, was_read)));
  };
  for (Word i = address >> shift_, end = (address + bytes) >> shift_; i != end; ++i) {
    Touch& last = writes_[i];
    if (races_with(last, false)) [[unlikely]] {
      const Word first = i << shift_;
      const bool repeats =
          value != nullptr && last.time != kGap &&
          (last.time == kInFlight) == (time == kInFlight) &&
          ((who.is_rough && last.site == who.site) ||
           std::memcmp(at(first), static_cast<const char*>(value) + (first - address),
                       std::size_t{1} << shift_) == 0);
      if (!repeats) refuse_race(i, who, "writes", last, "wrote");
      if (last.rank != own.rank) continue;
      last.warps |= own.warps;
      last.lanes |= own.lanes;
      continue;
    }
    for (const std::vector<Touch>& reads : reads_) {
      if (!who.is_swap && races_with(reads[i], true)) [[unlikely]]
        refuse_race(i, who, "writes", reads[i], "read");
    }
    // An atomic keeps a recent store on record, so other threads' atomics race with that.
    // A volatile store does so only until its warp synchronizes, since it may be data.
    if (!who.is_strong || (last.is_strong && !(who.accumulates && last.overwrites)) ||
        last.time < barrier || (who.is_volatile && last.time < ordering_.last_meeting(who.warp)))
      last = own;
  }
  if (value != nullptr) std::memcpy(&bytes_[address], value, bytes);
}

void SharedMemory::write(Word address, int bytes, const Accessor& who, const void* value) {
  check_lane(address, bytes, who, true);
  catch_up_with_barrier();
  record_write(address, bytes, who, value, ordering_.now());
}

void SharedMemory::set_writes(const Word* addresses, Word lanes, int bytes, const Accessor& who,
                              Touch touch) {
  for_each_bit(lanes, [&](int lane) {
    touch.lanes = by_lane(who, lane).lanes;
    std::fill_n(&writes_[addresses[lane] >> shift_], bytes >> shift_, touch);
  });
}

void SharedMemory::record_logged_writes() {
  for (const Logged& write : logged_writes_) {
    Touch touch = touch_of(write.who, write.time);
    touch.is_copy = write.is_copy;
    set_writes(write.addresses, write.lanes, write.bytes, write.who, touch);
  }
  logged_writes_.clear();
  if (std::exchange(has_unrecorded_copies_, false)) want_copies();
}

// Whether the lane only stores again what an earlier lane has just put on record.
bool SharedMemory::repeats_write(const LaneAccess& access, int lane, int earlier,
                                 const Accessor& who, const std::byte* values) const {
  const int bytes = access.bytes;
  if (bytes != 1 << shift_ || who.is_strong || who.lanes != 0 ||
      access.addresses[lane] != access.addresses[earlier])
    return false;
  const Touch& last = writes_[access.addresses[lane] >> shift_];
  return last.time == ordering_.now() && last.site == who.site &&
         (last.warps & who.warp_bit()) != 0 && last.rank == static_cast<Word>(who.rank()) &&
         (who.is_rough ||
          std::equal(values + lane * bytes, values + (lane + 1) * bytes, values + earlier * bytes));
}

bool SharedMemory::record_writes(const LaneAccess& access, const Accessor& who,
                                 const std::byte* values, Word time) {
  check_lanes(access, who, true);
  const int bytes = access.bytes;
  const SharedPattern& pattern = count_conflicts(access);
  const Flags flag = time == kInFlight ? kBlocked : kWritten;
  if (change_flags(access, pattern, kRead | kWritten | kBlocked, flag, kUndefined) ||
      pattern.overlaps) {
    int earlier = -1;
    for_each_bit(access.lanes, [&](int lane) {
      const auto address = static_cast<Word>(access.addresses[lane]);
      if (earlier >= 0 && time != kInFlight && repeats_write(access, lane, earlier, who, values)) {
        writes_[address >> shift_].lanes |= Word{1} << lane;
        copy_access(&bytes_[address], values + lane * bytes, bytes);
      } else {
        record_write(address, bytes, by_lane(who, lane), values + lane * bytes, time);
      }
      earlier = lane;
    });
    return true;
  }
  std::byte* const first = bytes_.data();
  for_each_copy(
      access.lanes, bytes, [&](int lane) { return first + access.addresses[lane]; },
      [&](int lane) { return values + lane * bytes; });
  if (time == kInFlight) {
    has_unrecorded_copies_ = true;
    return false;
  }
  run_vectorized<narrow_addresses>(
      access.addresses, logged_writes_.emplace_back(access.lanes, bytes, who, ordering_).addresses);
  // A proxy fence is judged by writes from before the last barrier too.
  if (has_async_work_) record_logged_writes();
  return false;
}

void SharedMemory::write(const LaneAccess& access, const Accessor& who, const std::byte* values) {
  record_writes(access, who, values, ordering_.now());
}

bool SharedMemory::is_any_defined(Word address, int bytes) const {
  for (Word at = address; at < address + bytes; ++at) {
    if ((flags_[at / kFlaggedBytes] & kUndefined << at % kFlaggedBytes) == 0) return true;
  }
  return false;
}

void SharedMemory::undefine(Word address, int bytes, Site source) {
  record_logged_writes();
  for (Word i = (address + (1 << shift_) - 1) >> shift_; i < (address + bytes) >> shift_; ++i) {
    writes_[i] = {.time = block_start_ - 1, .site = source, .is_undefined = 1};
    change_flags(i << shift_, 1 << shift_, 0, kUndefined, 0);
  }
}

Site SharedMemory::source_at(Word address, Site load) const {
  const Touch& write = writes_[address >> shift_];
  return write.is_undefined && write.time == block_start_ - 1 ? write.site : load;
}

}  // namespace kernvet::cuda::ptx
