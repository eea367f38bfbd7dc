// The part of SharedMemory that serves cp.async, TMA and the tensor cores.
#include <algorithm>
#include <cstring>
#include <utility>

#include "emulator/machine/shared_memory.h"

namespace kernvet::cuda::ptx {

bool SharedMemory::start_copies(const LaneAccess& access, const Accessor& who,
                                const std::byte* values) {
  return record_writes(access, who, values, kInFlight);
}

void SharedMemory::record_copies(const Word* addresses, int bytes, const Accessor& who) {
  const Accessor each{who.warp, 0, who.site};
  set_writes(addresses, who.lanes, bytes, each, touch_of(each, kInFlight));
}

void SharedMemory::land_copies(const Word* addresses, int bytes, const Accessor& who,
                               bool are_recorded) {
  catch_up_with_barrier();
  Flags* const flags = flags_.data();
  const Flags mask = (Flags{1} << bytes) - 1;
  Word lowest = kAllLanes, highest = 0;
  for_each_bit(who.lanes, [&](int lane) {
    const Word word = addresses[lane] / kFlaggedBytes;
    const Flags own = mask << addresses[lane] % kFlaggedBytes;
    flags[word] = (flags[word] | own * kWritten) & ~(own * kBlocked);
    lowest = std::min(lowest, word);
    highest = std::max(highest, word);
  });
  first_flagged_ = std::min(first_flagged_, lowest);
  end_flagged_ = std::max(end_flagged_, highest + 1);
  if (!are_recorded) {
    Logged& logged =
        logged_writes_.emplace_back(who.lanes, bytes, Accessor{who.warp, 0, who.site}, ordering_);
    std::copy_n(addresses, kWarp, logged.addresses);
    logged.is_copy = true;
    if (has_async_work_) record_logged_writes();
    return;
  }
  for_each_bit(who.lanes, [&](int lane) {
    for (Touch& touch : std::span(&writes_[addresses[lane] >> shift_], bytes >> shift_)) {
      if (touch.time == kInFlight)
        touch = {.time = ordering_.now(),
                 .warps = who.warp_bit(),
                 .lanes = Word{1} << lane,
                 .site = who.site,
                 .is_copy = 1,
                 .rank = static_cast<Word>(rank_)};
    }
  });
}

// CUTLASS hands the tensor cores what cp.async wrote with no proxy fence, so that needs none.
void SharedMemory::check_proxy_fences(Word address, const Accessor& who, const AsyncWork& work) {
  record_logged_writes();
  for (Word i = address >> shift_, end = (address + kAsyncChunk) >> shift_; i != end; ++i) {
    const Touch& write = writes_[i];
    if (write.time >= ordering_.last_barrier()) check_read(i, who);
    bool is_fenced = write.time <= block_start_ || (write.is_copy && work.is_product());
    for_each_bit(is_fenced ? 0 : write.warps, [&](int warp) {
      is_fenced = is_fenced || async_.fences.is_fenced(write.id_of(warp), write.time, who);
    });
    if (is_fenced) continue;
    refuse(Fault::Kind::race, who, "starts work that reads", i << shift_,
           "which a thread wrote with no fence.proxy.async since", write.site);
  }
}

void SharedMemory::read_async(std::span<const Word> addresses, const Accessor& who,
                              AsyncWork& work) {
  Word highest = 0, all = 0;
  for (const Word address : addresses) {
    highest = std::max(highest, address);
    all |= address;
  }
  if (std::size_t{highest} + kAsyncChunk > bytes_.size() || all % kAsyncChunk != 0) {
    for (const Word address : addresses) check_place(address, kAsyncChunk, who, "reads");
  }
  if (!async_.read_chunks(addresses, who, work)) return;
  for (const Word address : addresses) {
    if (async_.is_touched(address)) check_proxy_fences(address, who, work);
  }
}

void SharedMemory::write_async(std::span<const Word> addresses, const Accessor& who,
                               AsyncWork& work, const std::byte* values) {
  for (const Word address : addresses) {
    check_place(address, kAsyncChunk, who, "writes");
    if (!async_.is_touched(address)) continue;
    write(address, kAsyncChunk, who, nullptr);  // with no value, so that an equal one also races
    async_.touch(address, kAsyncChunk, false);
    std::fill_n(&writes_[address >> shift_], kAsyncChunk >> shift_, Touch{block_start_});
  }
  async_.write_chunks(addresses, who, work);
  Flags* const flags = flags_.data();
  std::byte* const first = bytes_.data();
  for (const Word address : addresses) {
    flags[address / kFlaggedBytes] &= ~(0xFFFF * kUndefined);
    std::memcpy(first + address, std::exchange(values, values + kAsyncChunk), kAsyncChunk);
  }
}

}  // namespace kernvet::cuda::ptx
