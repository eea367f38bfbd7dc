#include "emulator/machine/async_work.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "support/integers.h"

namespace kernvet::cuda::ptx {

void Progress::witness(int warp, Word lanes, Word count, Word time) {
  if (std::ssize(sightings_) <= warp) sightings_.resize(warp + 1);
  std::vector<Sighting>& own = sightings_[warp];
  if (own.empty() || own.back().count < count) own.push_back({count, time, lanes});
  if (own.back().count == count) own.back().lanes |= lanes;
  most_ = std::max(most_, count);
}

bool Progress::is_known(Word count, const Accessor& who, const Ordering& ordering) const {
  for (int warp = 0; warp < std::ssize(sightings_); ++warp) {
    if (sightings_[warp].empty() || sightings_[warp].back().count < count) continue;
    const auto first = std::ranges::lower_bound(sightings_[warp], count, {}, &Sighting::count);
    const auto tells_own_warp = [&](const Sighting& each) {
      return (who.lanes & ~each.lanes) == 0 ||
             ordering.follows(who, warp, each.lanes & -each.lanes, each.time, true);
    };
    if (warp == who.warp ? std::any_of(first, sightings_[warp].end(), tells_own_warp)
                         : first->time < ordering.known_time(who, warp))
      return true;
  }
  return false;
}

AsyncAccesses::AsyncAccesses(int bytes, int warps, const Ordering& ordering)
    : ordering_(ordering),
      readers_(static_cast<int>(ceil_div(warps, kWarpgroup)) + 1),
      writes_(ceil_div(bytes, kAsyncChunk)),
      touched_(writes_.size()),
      reads_(writes_.size() * readers_),
      fenced_(warps) {}

void AsyncAccesses::start_block() {
  std::ranges::fill(writes_, nullptr);
  std::ranges::fill(touched_, 0);
  std::ranges::fill(reads_, nullptr);
  std::ranges::fill(fenced_, Progress());
  progress_.clear();
  work_.clear();
}

const AsyncWork* AsyncAccesses::unfinished_copy() const {
  const auto found = std::ranges::find_if(work_, [](const AsyncWork& work) {
    return work.kind <= AsyncWork::Kind::store && !work.progress->was_seen(work.count);
  });
  return found == work_.end() ? nullptr : &*found;
}

void AsyncAccesses::find_wait(AsyncWork* work, Word address, const Accessor& who,
                              const char* verb) const {
  if (work->progress->is_known(work->count, {who.warp, kAllLanes}, ordering_)) {
    work->known_by |= Word{1} << who.warp;
  } else if (work->progress->is_known(work->count, who, ordering_)) {
    work->known_by_thread = who.first_thread();
  } else {
    constexpr const char* kUnfinished[] = {
        "bulk copy may still be writing: no wait on its mbarrier",
        "bulk copy may still be reading: no cp.async.bulk.wait_group for it",
        "wgmma may still be reading: no wgmma.wait_group for it",
        "cp.async may still be writing: no wait on its mbarrier"};
    throw Fault(Fault::Kind::race,
                fmt::format("{} shared memory at byte {}, which thread {}'s {} comes before this",
                            verb, address, work->thread, kUnfinished[static_cast<int>(work->kind)]),
                who.first_thread(), work->site);
  }
}

void AsyncAccesses::check_read(Word address, int bytes, const Accessor& who) {
  for (Word i = address / kAsyncChunk; i * kAsyncChunk < address + bytes; ++i)
    require_done(writes_[i], address, who, "reads");
}

void AsyncAccesses::check_write(Word address, int bytes, const Accessor& who) {
  for (Word i = address / kAsyncChunk; i * kAsyncChunk < address + bytes; ++i) {
    require_done(writes_[i], address, who, "writes");
    for (int reader = 0; reader < readers_; ++reader)
      require_done(reads_[reader * writes_.size() + i], address, who, "writes");
  }
}

bool AsyncAccesses::read_chunks(std::span<const Word> addresses, const Accessor& who,
                                AsyncWork& work) {
  const bool is_store = work.kind == AsyncWork::Kind::store;
  const int reader = is_store ? readers_ - 1 : work.thread / (kWarpgroup * kWarp);
  // Neighbouring chunks mostly have the same work on record, which then needs no second look.
  const AsyncWork *done = nullptr, *replaced = nullptr;
  AsyncWork* const* const writes = writes_.data();
  AsyncWork** const reads = &reads_[reader * writes_.size()];
  const std::uint8_t* const touched = touched_.data();
  std::uint8_t any_touched = 0;
  bool replaces = true;
  for (const Word address : addresses) {
    const Word i = address / kAsyncChunk;
    if (std::exchange(done, writes[i]) != writes[i]) require_done(writes[i], address, who, "reads");
    any_touched |= touched[i];
    // Another warp of the warpgroup may already have issued a later wgmma, which then stays.
    if (std::exchange(replaced, reads[i]) != reads[i])
      replaces = is_store || reads[i] == nullptr || reads[i]->count < work.count;
    if (replaces) reads[i] = &work;
  }
  return any_touched != 0;
}

void AsyncAccesses::write_chunks(std::span<const Word> addresses, const Accessor& who,
                                 AsyncWork& work) {
  const AsyncWork* done = nullptr;
  for (const Word address : addresses) {
    const std::size_t i = address / kAsyncChunk;
    AsyncWork* const write = std::exchange(writes_[i], &work);
    if (std::exchange(done, write) != write) require_done(write, address, who, "writes");
  }
  for (int reader = 0; reader < readers_; ++reader) {
    AsyncWork* const* reads = &reads_[reader * writes_.size()];
    for (const Word address : addresses) {
      AsyncWork* const read = reads[address / kAsyncChunk];
      if (std::exchange(done, read) != read) require_done(read, address, who, "writes");
    }
  }
}

void AsyncAccesses::note_write(Word address, AsyncWork& work) {
  writes_[address / kAsyncChunk] = &work;
}

void AsyncAccesses::touch(Word address, int bytes, bool is_touched) {
  for (Word i = address / kAsyncChunk; i * kAsyncChunk < address + bytes; ++i)
    touched_[i] = is_touched ? 1 : 0;
}

void AsyncAccesses::pass_proxy_fence(int warp) {
  for (int other = 0; other < std::ssize(fenced_); ++other) {
    const Word time = other == warp ? ordering_.now() : ordering_.known_time(warp, other);
    fenced_[other].witness(warp, kAllLanes, time, ordering_.now());
  }
}

}  // namespace kernvet::cuda::ptx
