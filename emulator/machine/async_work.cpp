#include "emulator/machine/async_work.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "support/integers.h"

namespace kernvet::cuda::ptx {

std::string name_of_other_block(int rank, const Accessor& who) {
  return rank == who.rank() ? "" : fmt::format(" of the block with rank {}", rank);
}

std::string name_of_shared(Word address, int rank, const Accessor& who) {
  return fmt::format("shared memory at byte {}{}", address, name_of_other_block(rank, who));
}

void Progress::witness(int warp, Word lanes, Word count, Word time) {
  const auto found = std::ranges::find(witnesses_, warp, &Witness::warp);
  std::vector<Sighting>& own =
      (found != witnesses_.end() ? *found : witnesses_.emplace_back(Witness{warp})).sightings;
  if (own.empty() || own.back().count < count) own.push_back({count, time, lanes});
  if (own.back().count == count) own.back().lanes |= lanes;
}

bool Progress::is_known(Word count, const Accessor& who, const Ordering& ordering) const {
  return std::ranges::any_of(witnesses_, [&](const Witness& witness) {
    if (witness.sightings.back().count < count) return false;
    const auto first = std::ranges::lower_bound(witness.sightings, count, {}, &Sighting::count);
    if (witness.warp != who.warp) return first->time < ordering.known_time(who, witness.warp);
    return std::any_of(first, witness.sightings.end(), [&](const Sighting& each) {
      return (who.lanes & ~each.lanes) == 0 ||
             ordering.follows(who, who.warp, each.lanes & -each.lanes, each.time, true);
    });
  });
}

bool Progress::is_known_in_block(Word count, int rank, const Ordering::Clock& clock,
                                 const Ordering& ordering) const {
  return std::ranges::any_of(witnesses_, [&](const Witness& witness) {
    const auto first = std::ranges::lower_bound(witness.sightings, count, {}, &Sighting::count);
    return first != witness.sightings.end() &&
           (rank_of(witness.warp) == rank ||
            first->time < ordering.known_time(clock, witness.warp));
  });
}

bool AsyncWork::find_wait(const Accessor& who, const Ordering& ordering) {
  if (known_by_lanes == std::pair(who.warp, who.lanes)) return true;
  if (progress->is_known(count, {who.warp, kAllLanes}, ordering)) {
    known_by.set(who.warp);
  } else if (progress->is_known(count, who, ordering)) {
    known_by_lanes = {who.warp, who.lanes};
  } else {
    return false;
  }
  return true;
}

Fault AsyncWork::race_with(const Accessor& who, const std::string& access, bool is_reading) const {
  constexpr std::pair<const char*, const char*> kWaits[] = {
      {"bulk copy", "wait on its mbarrier"},
      {"bulk copy", "cp.async.bulk.wait_group for it"},
      {"asynchronous store", "wait on its mbarrier"},
      {"cp.async", "wait on its mbarrier"},
      {"wgmma", "wgmma.wait_group for it"},
      {"tcgen05.mma", "wait on the mbarrier of a tcgen05.commit"},
      {"tcgen05.cp", "wait on the mbarrier of a tcgen05.commit"},
      {"tcgen05.ld", "tcgen05.wait::ld for it"},
      {"tcgen05.st", "tcgen05.wait::st for it"}};
  const auto [name, wait] = kWaits[static_cast<int>(kind)];
  return {Fault::Kind::race,
          fmt::format("{}, which thread {}'s {} may still be {}{}: no {} comes before this", access,
                      starter.first_thread(), name, is_reading ? "reading" : "writing",
                      starter.rank() == who.rank()
                          ? ""
                          : fmt::format(" from the block with rank {}", starter.rank()),
                      wait),
          who.first_thread(), starter.site};
}

void ProxyFences::pass(int warp) {
  fenced_.resize(ordering_.end_of_ids());
  for (const int other : ordering_.warps()) {
    const Word time = other == warp ? ordering_.now() : ordering_.known_time(warp, other);
    fenced_[other].witness(warp, kAllLanes, time, ordering_.now());
  }
}

AsyncAccesses::AsyncAccesses(int bytes, int rank, const Ordering& ordering)
    : fences(ordering),
      ordering_(ordering),
      rank_(rank),
      writes_(ceil_div(bytes, kAsyncChunk)),
      touched_(writes_.size()) {}

void AsyncAccesses::start_block() {
  std::ranges::fill(writes_, nullptr);
  std::ranges::fill(touched_, 0);
  fences.reset();
  word_writes_.clear();
  readers_.clear();
  progress_.clear();
  work_.clear();
  copies_.clear();
}

AsyncWork& AsyncAccesses::start(const AsyncWork& work) {
  AsyncWork& started = work_.emplace_back(work);
  if (work.kind == AsyncWork::Kind::load || work.kind == AsyncWork::Kind::remote_store)
    take_part_in(started);
  return started;
}

const AsyncWork* AsyncAccesses::unfinished_copy(const Ordering::Clock& exited) const {
  const auto found = std::ranges::find_if(copies_, [&](const AsyncWork* copy) {
    return !copy->progress->is_known_in_block(copy->count, rank_, exited, ordering_);
  });
  return found == copies_.end() ? nullptr : *found;
}

void AsyncAccesses::refuse(const AsyncWork& work, Word address, const Accessor& who,
                           const char* verb, bool is_reading) const {
  throw work.race_with(who, fmt::format("{} {}", verb, name_of_shared(address, rank_, who)),
                       is_reading);
}

inline void AsyncAccesses::check_words(Word address, int bytes, const Accessor& who,
                                       const char* verb) const {
  if (word_writes_.empty()) return;
  for (auto each = word_writes_.lower_bound(address / 4 * 4);
       each != word_writes_.end() && each->first < address + bytes; ++each)
    require_done(each->second, address, who, verb);
}

void AsyncAccesses::check_read(Word address, int bytes, const Accessor& who) {
  check_words(address, bytes, who, "reads");
  for (Word i = address / kAsyncChunk; i * kAsyncChunk < address + bytes; ++i)
    require_done(writes_[i], address, who, "reads");
}

void AsyncAccesses::check_write(Word address, int bytes, const Accessor& who) {
  check_words(address, bytes, who, "writes");
  for (Word i = address / kAsyncChunk; i * kAsyncChunk < address + bytes; ++i) {
    require_done(writes_[i], address, who, "writes");
    for (const Reader& reader : readers_)
      require_done(reader.reads[i], address, who, "writes", true);
  }
}

std::vector<AsyncWork*>& AsyncAccesses::reads_of(const AsyncWork& work) {
  const Progress* progress = work.kind <= AsyncWork::Kind::store ? nullptr : work.progress;
  const auto found = std::ranges::find(readers_, progress, &Reader::progress);
  if (found != readers_.end()) return found->reads;
  return readers_.emplace_back(Reader{progress, std::vector<AsyncWork*>(writes_.size())}).reads;
}

bool AsyncAccesses::read_chunks(std::span<const Word> addresses, const Accessor& who,
                                AsyncWork& work) {
  for (std::size_t i = 0; !word_writes_.empty() && i < addresses.size(); ++i)
    check_words(addresses[i], kAsyncChunk, who, "reads");
  const bool is_wgmma = work.kind == AsyncWork::Kind::product;
  // Neighbouring chunks mostly have the same work on record, which then needs no second look.
  const AsyncWork *done = nullptr, *replaced = nullptr;
  AsyncWork* const* const writes = writes_.data();
  AsyncWork** const reads = reads_of(work).data();
  const std::uint8_t* const touched = touched_.data();
  std::uint8_t any_touched = 0;
  bool replaces = true;
  for (const Word address : addresses) {
    const Word i = address / kAsyncChunk;
    if (std::exchange(done, writes[i]) != writes[i]) require_done(writes[i], address, who, "reads");
    any_touched |= touched[i];
    // Another warp of the warpgroup may already have issued a later wgmma, which then stays.
    if (std::exchange(replaced, reads[i]) != reads[i])
      replaces = !is_wgmma || reads[i] == nullptr || reads[i]->count < work.count;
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
  for (const Reader& reader : readers_) {
    for (const Word address : addresses) {
      AsyncWork* const read = reader.reads[address / kAsyncChunk];
      if (std::exchange(done, read) != read) require_done(read, address, who, "writes", true);
    }
  }
}

void AsyncAccesses::note_write(Word address, AsyncWork& work) {
  writes_[address / kAsyncChunk] = &work;
}

void AsyncAccesses::write_words(Word address, int bytes, AsyncWork& work) {
  for (Word word = address; word < address + bytes; word += 4) word_writes_[word] = &work;
}

void AsyncAccesses::touch(Word address, int bytes, bool is_touched) {
  for (Word i = address / kAsyncChunk; i * kAsyncChunk < address + bytes; ++i)
    touched_[i] = is_touched ? 1 : 0;
}

}  // namespace kernvet::cuda::ptx
