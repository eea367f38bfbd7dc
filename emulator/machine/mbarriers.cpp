#include "emulator/machine/mbarriers.h"

#include <fmt/core.h>

#include "emulator/machine/block.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr Word kMostOfMbarrier = (1 << 20) - 1;  // arrivals, and bytes
// An mbarrier's bytes hold this, so that a store over them is noticed. As f16 or f32 it is NaN.
constexpr Wide kLiveMbarrier = 0x7FFB7FFA7FFB7FFA;

}  // namespace

Mbarriers::Mbarrier& Mbarriers::at(Word address, const Accessor& who) {
  block_.shared.read(address, sizeof kLiveMbarrier, who);
  const auto found = mbarriers_.find(address);
  if (found != mbarriers_.end() &&
      std::memcmp(block_.shared.at(address), &kLiveMbarrier, sizeof kLiveMbarrier) == 0)
    return found->second;
  throw Fault(
      Fault::Kind::memory,
      fmt::format("uses an mbarrier in {}, which {}", name_of_shared(address, block_.rank, who),
                  found == mbarriers_.end() ? "is not initialized" : "was overwritten"),
      who.first_thread());
}

void Mbarriers::initialize(Word address, Word count, const Accessor& who) {
  if (count < 1 || count > kMostOfMbarrier) {
    throw Fault(Fault::Kind::error,
                fmt::format("gives an mbarrier the count {}, which is not from 1 to {}", count,
                            kMostOfMbarrier),
                who.first_thread());
  }
  block_.shared.write(address, sizeof kLiveMbarrier, who, &kLiveMbarrier);
  mbarriers_[address] = {count, count, 0, 0, &block_.shared.async().new_progress()};
  block_.ordering.release(who.warp, initialized_, who.lanes);
}

void Mbarriers::invalidate(Word address, const Accessor& who) {
  at(address, who);
  block_.shared.write(address, sizeof kLiveMbarrier, who, &kLiveMbarrier);
  mbarriers_.erase(address);
  block_.cluster.note_progress();
}

void Mbarriers::end_phase_if_complete(Mbarrier& mbarrier) {
  block_.cluster.note_progress();
  if (mbarrier.missing_arrivals != 0 || mbarrier.missing_bytes != 0) return;
  ++mbarrier.phase;
  mbarrier.missing_arrivals = mbarrier.count;
  mbarrier.released = mbarrier.arrived;
  mbarrier.finished = mbarrier.committed;
  if (mbarrier.copies.empty()) mbarrier.last_copy = kNoSite;
}

void Mbarriers::expect_bytes(Word address, Index bytes, const Accessor& who) {
  Mbarrier& mbarrier = at(address, who);
  mbarrier.missing_bytes += bytes;
  if (std::abs(mbarrier.missing_bytes) > kMostOfMbarrier) {
    throw Fault(Fault::Kind::error,
                fmt::format("makes an mbarrier expect {} bytes, and the limit is {}",
                            mbarrier.missing_bytes, kMostOfMbarrier),
                who.first_thread());
  }
  end_phase_if_complete(mbarrier);
}

void Mbarriers::expect_arrival(Word address, const Accessor& who) {
  ++at(address, who).missing_arrivals;
}

Word Mbarriers::arrive(Word address, Word count, bool drops, const Accessor& who) {
  Mbarrier& mbarrier = at(address, who);
  if (count > mbarrier.missing_arrivals) {
    throw Fault(Fault::Kind::race, fmt::format("arrives too often at {}", describe(address)),
                who.first_thread());
  }
  const Word phase = mbarrier.phase;
  block_.ordering.release(who.warp, mbarrier.arrived, who.lanes);
  mbarrier.missing_arrivals -= count;
  if (drops) mbarrier.count -= count;
  end_phase_if_complete(mbarrier);
  return phase;
}

void Mbarriers::arrive_after(Word address, Progress* work, Word count, const Accessor& who) {
  if (work != nullptr) at(address, who).committed[work] = count;
  arrive(address, 1, false, who);
}

// Whoever sees the bytes land also comes after their thread's use of other blocks; see visits.h.
AsyncWork& Mbarriers::start_copy(Word address, Index bytes, const Accessor& who,
                                 AsyncWork::Kind kind) {
  Mbarrier& mbarrier = at(address, who);
  AsyncWork& work = block_.shared.async().start({kind, who, mbarrier.phases});
  mbarrier.copies.push_back({&work, bytes});
  mbarrier.last_copy = who.site;
  if (block_.ordering.has_several_blocks())
    block_.ordering.release(who.warp, mbarrier.arrived, who.lanes);
  block_.cluster.note_progress();
  return work;
}

AsyncWork& Mbarriers::join_copy(Word address, const Accessor& who) {
  const Mbarrier& mbarrier = at(address, who);
  return block_.shared.async().start(
      {AsyncWork::Kind::small_load, who, mbarrier.phases, mbarrier.phase + 1});
}

bool Mbarriers::try_wait(Word address, Word parity, const Accessor& who) {
  Mbarrier& mbarrier = at(address, who);
  const auto is_running = [&] { return mbarrier.phase % 2 == parity % 2; };
  while (is_running() && mbarrier.missing_arrivals == 0 && !mbarrier.copies.empty()) {
    const Copy copy = mbarrier.copies.front();
    mbarrier.copies.pop_front();
    copy.work->count = mbarrier.phase + 1;
    mbarrier.missing_bytes -= copy.bytes;
    end_phase_if_complete(mbarrier);
  }
  if (is_running()) return false;
  block_.ordering.acquire(who.warp, mbarrier.released, who.lanes);
  mbarrier.phases->witness(who.warp, who.lanes, mbarrier.phase, block_.ordering.now());
  for (const auto& [work, count] : mbarrier.finished)
    work->witness(who.warp, who.lanes, count, block_.ordering.now());
  return true;
}

std::string Mbarriers::describe(Word address) const {
  const Mbarrier& mbarrier = mbarriers_.at(address);
  const Index bytes = mbarrier.missing_bytes;
  return fmt::format("the mbarrier at byte {}, whose phase {} has had {} of its {} arrival{}{}",
                     address, mbarrier.phase, Index{mbarrier.count} - mbarrier.missing_arrivals,
                     mbarrier.count, mbarrier.count == 1 ? "" : "s",
                     mbarrier.missing_arrivals != 0 || !mbarrier.copies.empty()
                         ? ""
                         : fmt::format(", and {} bytes {} than it expects", std::abs(bytes),
                                       bytes > 0 ? "fewer" : "more"));
}

}  // namespace kernvet::cuda::ptx
