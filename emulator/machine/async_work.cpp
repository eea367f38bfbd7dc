#include "emulator/machine/async_work.h"

#include <fmt/core.h>

#include <algorithm>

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
    const auto first = std::ranges::lower_bound(sightings_[warp], count, {}, &Sighting::count);
    if (first == sightings_[warp].end()) continue;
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
      chunks_(ceil_div(bytes, kAsyncChunk)),
      reads_(chunks_.size() * readers_),
      fenced_(warps) {}

void AsyncAccesses::start_block() {
  std::ranges::fill(chunks_, Chunk());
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
  const bool is_one_thread = std::has_single_bit(who.lanes);
  if (is_one_thread && work->known_by_thread == who.first_thread()) return;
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
    require_done(chunks_[i].write, address, who, "reads");
}

void AsyncAccesses::check_write(Word address, int bytes, const Accessor& who) {
  for (Word i = address / kAsyncChunk; i * kAsyncChunk < address + bytes; ++i) {
    require_done(chunks_[i].write, address, who, "writes");
    for (int reader = 0; reader < readers_; ++reader)
      require_done(reads_[i * readers_ + reader], address, who, "writes");
  }
}

bool AsyncAccesses::read_chunks(std::span<const Word> addresses, const Accessor& who,
                                AsyncWork& work) {
  const bool is_store = work.kind == AsyncWork::Kind::store;
  const int reader = is_store ? readers_ - 1 : work.thread / (kWarpgroup * kWarp);
  bool is_any_touched = false;
  for (const Word address : addresses) {
    const Chunk& chunk = chunks_[address / kAsyncChunk];
    require_done(chunk.write, address, who, "reads");
    is_any_touched = is_any_touched || chunk.is_touched;
    AsyncWork*& last = reads_[address / kAsyncChunk * readers_ + reader];
    // Another warp of the warpgroup may already have issued a later wgmma, which then stays.
    if (is_store || last == nullptr || last->count < work.count) last = &work;
  }
  return is_any_touched;
}

void AsyncAccesses::note_write(Word address, AsyncWork& work) {
  chunks_[address / kAsyncChunk].write = &work;
}

void AsyncAccesses::touch(Word address, int bytes, bool is_touched) {
  for (Word i = address / kAsyncChunk; i * kAsyncChunk < address + bytes; ++i)
    chunks_[i].is_touched = is_touched;
}

void AsyncAccesses::pass_proxy_fence(int warp) {
  for (int other = 0; other < std::ssize(fenced_); ++other) {
    const Word time = other == warp ? ordering_.now() : ordering_.known_time(warp, other);
    fenced_[other].witness(warp, kAllLanes, time, ordering_.now());
  }
}

}  // namespace kernvet::cuda::ptx
