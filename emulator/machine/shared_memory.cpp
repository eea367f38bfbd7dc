#include "emulator/machine/shared_memory.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

namespace kernvet::cuda::ptx {
namespace {

[[noreturn, gnu::cold]] void refuse_shared(Fault::Kind kind, const Accessor& who, const char* verb,
                                           Word address, const std::string& problem,
                                           Site other = kNoSite) {
  throw Fault(kind, fmt::format("{} shared memory at byte {}, {}", verb, address, problem),
              who.first_thread(), other);
}

}  // namespace

SharedMemory::SharedMemory(const Layout& layout, const Ordering& ordering,
                           Suppressions& suppressions)
    : ordering_(ordering),
      suppressions_(suppressions),
      shift_(std::countr_zero<Word>(layout.granule)),
      read_histories_(layout.read_histories),
      has_async_work_(layout.has_async_work),
      async_(has_async_work_ ? layout.bytes : 0, layout.read_histories, ordering),
      bytes_(layout.bytes),
      writes_((layout.bytes + layout.granule - 1) >> shift_),
      reads_(writes_.size() * read_histories_) {
  for (const auto& [first, last] : layout.gaps) {
    for (Word i = (first + layout.granule - 1) >> shift_; i < last >> shift_; ++i)
      writes_[i].time = kGap;
  }
  if (has_async_work_) gaps_ = layout.gaps;
}

void SharedMemory::start_block(std::byte leftover) {
  std::ranges::fill(bytes_, leftover);
  block_start_ = ordering_.now();
  async_.start_block();
  // TMA and wgmma check only touched chunks, so this makes them notice a gap between variables.
  for (const auto& [first, last] : gaps_) async_.touch(first, static_cast<int>(last - first));
}

inline void SharedMemory::check_place(Word address, int bytes, const Accessor& who,
                                      const char* verb) const {
  if (std::size_t{address} + bytes > bytes_.size()) [[unlikely]] {
    refuse_shared(Fault::Kind::memory, who, verb, address,
                  fmt::format("outside the launch's {} bytes", bytes_.size()));
  }
  if ((address & (bytes - 1)) != 0) [[unlikely]] {
    refuse_shared(Fault::Kind::memory, who, verb, address,
                  fmt::format("misaligned for {} bytes", bytes));
  }
}

void SharedMemory::refuse(Word granule, const Accessor& who, const char* verb, const Touch& other,
                          const char* did) const {
  const Word address = granule << shift_;
  if (other.time == kGap)
    refuse_shared(Fault::Kind::memory, who, verb, address, "outside every shared variable");
  if (suppressions_.passes_over(who.site, other.site)) return;
  const std::string name =
      std::has_single_bit(other.warps) && std::has_single_bit(other.lanes)
          ? fmt::format("thread {}",
                        Accessor{std::countr_zero(other.warps), other.lanes}.first_thread())
          : "other threads";
  refuse_shared(Fault::Kind::race, who, verb, address,
                other.time == kInFlight
                    ? fmt::format("but {} has not waited for its copy to there", name)
                    : fmt::format("which {} {} with no barrier since", name, did),
                other.site);
}

bool SharedMemory::follows_all(const Accessor& who, const Touch& touch, bool was_read) const {
  bool follows = true;
  for_each_bit(touch.warps, [&](int warp) {
    follows = follows && ordering_.follows(who, warp, touch.lanes, touch.time, was_read);
  });
  return follows;
}

// Where several threads wrote one value, it is enough to come after one of them.
void SharedMemory::check_read(Word granule, const Accessor& who) const {
  const Touch& write = writes_[granule];
  bool follows = (who.is_strong && write.is_strong) || write.is_swap;
  const Word lane = (write.lanes & who.lanes) != 0 ? write.lanes & who.lanes : write.lanes;
  for_each_bit(write.warps, [&](int warp) {
    follows = follows || ordering_.follows(who, warp, lane & -lane, write.time, false);
  });
  if (!follows || write.time >= kGap) refuse(granule, who, "reads", write, "wrote");
}

bool SharedMemory::read(Word address, int bytes, const Accessor& who) {
  check_place(address, bytes, who, "reads");
  if (has_async_work_) {
    async_.check_read(address, bytes, who);
    async_.touch(address, bytes);
  }
  const Word barrier = ordering_.last_barrier(), meeting = ordering_.last_meeting(who.warp);
  const Word now = ordering_.now(), warp = Word{1} << who.warp, lanes = who.lanes, site = who.site;
  const bool is_strong = who.is_strong;
  Touch* reads = &reads_[read_histories_ > 1 ? who.warp * writes_.size() : 0];
  bool is_defined = true;
  for (Word i = address >> shift_, end = (address + bytes) >> shift_; i != end; ++i) {
    const Word written = writes_[i].time;
    if (written >= barrier) [[unlikely]]
      check_read(i, who);
    is_defined = is_defined && written >= block_start_;
    const Touch last = reads[i];
    const bool replaces = last.time < barrier || (last.warps == warp && last.time < meeting &&
                                                  follows_all(who, reads[i], true));
    reads[i] = {now, warp | (replaces ? 0 : last.warps), lanes | (replaces ? 0 : last.lanes), site,
                is_strong && (replaces || last.is_strong)};
  }
  return is_defined;
}

void SharedMemory::record_write(Word address, int bytes, const Accessor& who, const void* value,
                                Word time) {
  check_place(address, bytes, who, "writes");
  if (has_async_work_) {
    async_.check_write(address, bytes, who);
    async_.touch(address, bytes);
  }
  const Word barrier = ordering_.last_barrier();
  const Touch own{
      time,  Word{1} << who.warp, who.lanes,     who.site, who.is_strong, who.is_swap, false,
      false, who.accumulates,     who.overwrites};
  const auto races_with = [&](const Touch& other, bool was_read) {
    return other.time >= barrier &&
           (other.time >= kGap ||
            (!(who.is_strong && other.is_strong && who.commutes_with(other)) &&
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
      if (!repeats) refuse(i, who, "writes", last, "wrote");
      last.warps |= own.warps;
      last.lanes |= own.lanes;
      continue;
    }
    for (int history = 0; history < read_histories_ && !who.is_swap; ++history) {
      const Touch& read = reads_[history * writes_.size() + i];
      if (races_with(read, true)) [[unlikely]]
        refuse(i, who, "writes", read, "read");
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
  record_write(address, bytes, who, value, ordering_.now());
}

void SharedMemory::start_copy(Word address, int bytes, const Accessor& who, const void* value) {
  record_write(address, bytes, who, value, kInFlight);
}

void SharedMemory::land_copy(Word address, int bytes, const Accessor& who) {
  for (Word i = address >> shift_, end = (address + bytes) >> shift_; i != end; ++i) {
    if (writes_[i].time == kInFlight)
      writes_[i] = {ordering_.now(), Word{1} << who.warp, who.lanes, who.site, false, false, true};
  }
}

// CUTLASS hands wgmma what cp.async wrote with no proxy fence, so only that pair needs none.
void SharedMemory::read_async(Word address, const Accessor& who, AsyncWork& work) {
  check_place(address, kAsyncChunk, who, "reads");
  async_.check_read(address, kAsyncChunk, who);
  async_.note_read(address, work);
  if (!async_.is_touched(address)) return;
  for (Word i = address >> shift_, end = (address + kAsyncChunk) >> shift_; i != end; ++i) {
    const Touch& write = writes_[i];
    if (write.time >= ordering_.last_barrier()) check_read(i, who);
    bool is_fenced =
        write.time <= block_start_ || (write.is_copy && work.kind == AsyncWork::Kind::product);
    for_each_bit(is_fenced ? 0 : write.warps, [&](int warp) {
      is_fenced = is_fenced || async_.is_fenced(warp, write.time, who);
    });
    if (is_fenced) continue;
    refuse_shared(Fault::Kind::race, who, "starts work that reads", i << shift_,
                  "which a thread wrote with no fence.proxy.async since", write.site);
  }
}

void SharedMemory::write_async(Word address, const Accessor& who, AsyncWork& work,
                               const void* value) {
  check_place(address, kAsyncChunk, who, "writes");
  if (async_.is_touched(address)) {
    write(address, kAsyncChunk, who, nullptr);  // with no value, so that an equal one also races
    async_.touch(address, kAsyncChunk, false);
  } else {
    async_.check_write(address, kAsyncChunk, who);
  }
  async_.note_write(address, work);
  std::fill_n(&writes_[address >> shift_], kAsyncChunk >> shift_, Touch{block_start_});
  std::memcpy(&bytes_[address], value, kAsyncChunk);
}

bool SharedMemory::is_any_defined(Word address, int bytes) const {
  for (Word i = address >> shift_; i <= (address + bytes - 1) >> shift_; ++i) {
    if (writes_[i].time >= block_start_) return true;
  }
  return false;
}

void SharedMemory::undefine(Word address, int bytes, Site source) {
  for (Word i = (address + (1 << shift_) - 1) >> shift_; i < (address + bytes) >> shift_; ++i)
    writes_[i] = {.time = block_start_ - 1, .site = source, .is_undefined = true};
}

Site SharedMemory::source_at(Word address, Site load) const {
  const Touch& write = writes_[address >> shift_];
  return write.is_undefined && write.time == block_start_ - 1 ? write.site : load;
}

// The hardware serves 128 bytes' worth of lanes at a time, and a bank one word in each pass.
int bank_conflicts(const Word (&addresses)[kWarp], Word lanes, int bytes) {
  const int shift = std::countr_zero<Word>(std::max(bytes, 4)), lanes_at_once = 128 >> shift;
  int conflicts = 0;
  for (int first = 0; first < kWarp; first += lanes_at_once) {
    Word distinct[kWarp], banks = 0;
    int count = 0, passes = 1;
    for_each_bit(lanes >> first & kAllLanes >> (kWarp - lanes_at_once), [&](int lane) {
      const Word unit = addresses[first + lane] >> shift, bank = unit & (lanes_at_once - 1);
      if ((banks >> bank & 1) != 0) {
        if (std::find(distinct, distinct + count, unit) != distinct + count) return;
        const auto is_in_bank = [&](Word other) { return (other & (lanes_at_once - 1)) == bank; };
        passes = std::max<int>(passes, 1 + std::count_if(distinct, distinct + count, is_in_bank));
      }
      banks |= Word{1} << bank;
      distinct[count++] = unit;
    });
    conflicts += passes - 1;
  }
  return conflicts;
}

}  // namespace kernvet::cuda::ptx
