// The accesses to global memory that plainly cannot race, which are taken a run of lanes at a time.
#include "emulator/machine/global_memory.h"
#include "emulator/machine/vectorized.h"

namespace kernvet::cuda::ptx {
namespace {

bool are_untouched(const Region::Mark* marks, int count) {
  Region::Mark all = 0;
  for (int i = 0; i < count; ++i) all |= marks[i];
  return all == Region::kUntouched;
}

// Each lane has 2^lane_shift granules.
void mark_lanes(Region::Mark* marks, int count, Region::Mark first, int lane_shift) {
#pragma omp simd
  for (int i = 0; i < count; ++i) marks[i] = first + (i >> lane_shift);
}

}  // namespace

bool GlobalMemory::Writer::has_only_own_reads(const Region& region, const Region::Mark* marks,
                                              int first_thread, int granules,
                                              int lane_shift) const {
  for (int i = 0; i < granules; ++i) {
    if (marks[i] == Region::kUntouched) continue;
    if ((marks[i] & Region::kIsRead) == 0) return false;
    const LastWrite read = region.marked_access(marks[i]);
    if (read.block != block_ || read.thread != first_thread + (i >> lane_shift)) return false;
  }
  return true;
}

// A thread's own read needs no record once it has written, since what races with the one races with
// the other.
bool GlobalMemory::Writer::write_run(Region& region, Address address, int bytes, int lane_shift,
                                     const Accessor& who, const std::byte* values,
                                     Region::Mark& mark) {
  if (!region.is_watched() && !region.watch()) throw Restart();
  const int granules = bytes >> memory_.shift_, lane = std::countr_zero(who.lanes);
  hold(address);
  Region::Mark* marks = &region.marks[region.place_of(address)];
  if ((region.has_reads[0] && memory_.signals_.are_kept()) ||
      (!run_vectorized<are_untouched>(marks, granules) &&
       !has_only_own_reads(region, marks, who.first_thread(), granules, lane_shift)))
    return false;
  if (mark == Region::kUntouched) {
    LastWrite record = record_of(who);
    record.thread -= lane;
    mark = region.share(record);
  }
  if (mark == Region::kUntouched) return false;
  run_vectorized<mark_lanes>(marks, granules, mark + lane, lane_shift);
  memory_.keep_earlier(region, address, bytes);
  copy_access(host_pointer(address), values, bytes);
  return true;
}

Word GlobalMemory::Writer::write_untouched(Region& region, const LaneAccess& access,
                                           const Accessor& who, const std::byte* values) {
  const int lane_shift = std::countr_zero<Word>(access.bytes) - memory_.shift_;
  Region::Mark mark = Region::kUntouched;
  Word left = access.lanes;
  access.for_each_run([&](int first, int count) {
    // Lanes write in their order, since only the first to change a value is checked against reads.
    if (first == std::countr_zero(left) &&
        write_run(region, access.addresses[first], count * access.bytes, lane_shift,
                  {who.warp, Word{1} << first, who.site}, values + first * access.bytes, mark))
      left &= ~lanes_of_run(first, count);
  });
  return left;
}

bool GlobalMemory::Writer::write_untouched(Region& region, Address address, int bytes,
                                           const Accessor& who, const std::byte* value) {
  Region::Mark mark = Region::kUntouched;
  return write_run(region, address, bytes, std::countr_zero(kPage), who, value, mark);
}

Word GlobalMemory::Writer::read_untouched(Region& region, const LaneAccess& access,
                                          const Accessor& who) {
  const int lane_shift = std::countr_zero<Word>(access.bytes) - memory_.shift_;
  Region::Mark mark = Region::kUntouched;
  Word left = access.lanes;
  if (lane_shift < 0 || memory_.is_last_run_ || who.is_strong || who.is_read_only) return left;
  access.for_each_run([&](int first, int count) {
    hold(access.addresses[first]);
    Region::Mark* marks = &region.marks[region.place_of(access.addresses[first])];
    if (!run_vectorized<are_untouched>(marks, count << lane_shift)) return;
    if (mark == Region::kUntouched) mark = region.share(record_of({who.warp, 1, who.site}));
    if (mark == Region::kUntouched) return;
    if (!region.has_reads[0]) region.has_reads[0] = true;
    run_vectorized<mark_lanes>(marks, count << lane_shift, mark + Region::kIsRead + first,
                               lane_shift);
    left &= ~lanes_of_run(first, count);
  });
  return left;
}

Word GlobalMemory::Writer::accumulate(Region& region, Address address, const Accessor& who,
                                      const Word* values) {
  Word left = who.lanes;
  if (memory_.shift_ != 2 || !region.is_watched() || region.has_reads[0] ||
      memory_.signals_.are_kept())
    return left;
  const LastWrite own = record_of(who);
  const int first = std::countr_zero(who.lanes);
  const Index first_place = region.place_of(address);
  auto* const words = reinterpret_cast<Word*>(host_pointer(address));
  for (int i = 0, count = std::countr_one(who.lanes >> first); i < count; ++i) {
    LastWrite& last = region.last_write(first_place + i);
    if (last.block != 0 && (last.accumulates == 0 || !are_in_scope(who, last))) continue;
    left &= ~(Word{1} << (first + i));
    if (words[i] == values[first + i]) continue;
    if (last.block == 0) memory_.keep_earlier(region, address + 4 * i, 4);
    const bool is_rival = last.block != 0 && last.block != block_;
    if (is_rival && !region.has_rivals) region.has_rivals = true;
    LastWrite record = own;
    record.thread += i;
    (is_rival ? region.rivals[first_place + i] : last) = record;
    words[i] = values[first + i];
  }
  return left;
}

}  // namespace kernvet::cuda::ptx
