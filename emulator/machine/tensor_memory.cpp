#include "emulator/machine/tensor_memory.h"

#include <fmt/core.h>

#include <utility>

#include "emulator/machine/block.h"

namespace kernvet::cuda::ptx {
namespace {

bool run_in_order(const AsyncWork* earlier, const AsyncWork& later) {
  const auto is_of_warp = [](const AsyncWork& work) {
    return work.kind >= AsyncWork::Kind::tensor_load;
  };
  return earlier == nullptr || earlier->progress == later.progress ||
         (is_of_warp(*earlier) && is_of_warp(later) && earlier->starter.warp == later.starter.warp);
}

void require_count_of_columns(Word columns, const Accessor& who) {
  if (columns >= 32 && columns <= TensorMemory::kColumns && std::has_single_bit(columns)) return;
  throw Fault(
      Fault::Kind::error,
      fmt::format("names {} columns of tensor memory, which is no power of two from 32 to 512",
                  columns),
      who.first_thread());
}

}  // namespace

void TensorLoads::note_results(const Step& load, const Warp& warp) {
  sources_.resize(warp.kernel().register_rows);
  for (int i = 0; i < load.results; ++i) sources_[load.operands[i].row] = issued;
}

void TensorLoads::watch(const Step& step, const Warp& warp) {
  Word latest = 0;
  for (std::size_t i = step.results; i < step.operands.size(); ++i) {
    if (!step.operands[i].is_constant) latest = std::max(latest, sources_[step.operands[i].row]);
  }
  for (int i = 0; i < step.results; ++i) sources_[step.operands[i].row] = latest;
  if (!step.is_local && (step.results == 0 || step.is_strong)) finish(latest, warp);
}

void TensorLoads::finish(Word count, const Warp& warp) {
  if (count <= finished_) return;
  finished_ = count;
  ended->witness(warp.id, kAllLanes, count, warp.block.ordering.now());
}

TensorMemory::TensorMemory(Block& block)
    : block_(block), cells_(kColumns * kLanes), strips_(kColumns * kLanes / kStrip) {}

void TensorMemory::start_block() {
  allocated_by_ = {};
  retired_at_.fill(kNoSite);
  relinquished_at_ = kNoSite;
  last_allocation_ = kColumns;
  calls = 0;
  products_.clear();
  loads_ = {};
  stores_ = {};
}

// Where blocks share a multiprocessor, a kernel may not rely on getting the first columns.
std::optional<Word> TensorMemory::allocate(Word columns, const Accessor& who) {
  require_count_of_columns(columns, who);
  if (relinquished_at_ != kNoSite) {
    throw Fault(Fault::Kind::race, "allocates tensor memory after its block gave up the right to",
                who.first_thread(), relinquished_at_);
  }
  if (columns > std::exchange(last_allocation_, columns)) {
    throw Fault(Fault::Kind::error,
                fmt::format("allocates {} columns of tensor memory after it allocated fewer, which "
                            "the PTX ISA forbids",
                            columns),
                who.first_thread());
  }
  const Grid& grid = block_.grid;
  const bool is_alone =
      resident_blocks(grid.gpu, grid.kernel, grid.launch) == grid.gpu.multiprocessors;
  for (Word skipped = 0; skipped < kColumns; skipped += columns) {
    const Word first = is_alone ? skipped : kColumns - columns - skipped;
    const auto units =
        std::span(allocated_by_).subspan(first / kLeastColumns, columns / kLeastColumns);
    if (std::ranges::any_of(units, [](const auto& unit) { return unit.has_value(); })) continue;
    std::ranges::fill(units, who);
    std::fill_n(&retired_at_[first / kLeastColumns], units.size(), kNoSite);
    std::memset(column(first), static_cast<int>(grid.leftover), columns * kLanes * sizeof(Word));
    for (Word lane = 0; lane < kLanes; lane += kStrip)
      std::fill_n(&strip_at(lane, first), columns, Strip{});
    ++calls;
    return first;
  }
  return std::nullopt;
}

void TensorMemory::free(Word address, Word columns, const Accessor& who) {
  require_count_of_columns(columns, who);
  if (address % kLeastColumns != 0 || address >= kColumns) {
    throw Fault(Fault::Kind::memory,
                fmt::format("frees tensor memory at {:#x}, which no allocation gave", address),
                who.first_thread());
  }
  for (Word each = address; each < address + columns; each += kLeastColumns) {
    if (each >= kColumns || !std::exchange(allocated_by_[each / kLeastColumns], std::nullopt))
      refuse_unallocated(each, who, "frees");
  }
  retire(address, columns, who);
  ++calls;
}

void TensorMemory::retire(Word address, Word columns, const Accessor& who) {
  for (Word lane = 0; lane < kLanes; lane += kStrip) {
    for (Word each = address; each < address + columns; ++each) {
      const Strip& strip = strip_at(lane, each);
      require_done(strip.write, who, "frees", lane, each, false);
      for (AsyncWork* read : strip.reads) require_done(read, who, "frees", lane, each, true);
    }
  }
  std::fill_n(&retired_at_[address / kLeastColumns], columns / kLeastColumns, who.site);
}

void TensorMemory::require_all_freed() const {
  for (const std::optional<Accessor>& who : allocated_by_) {
    if (!who) continue;
    block_.blame(who->first_thread(), who->site);
    throw Fault(Fault::Kind::memory,
                "allocates tensor memory that no tcgen05.dealloc frees before the block ends",
                who->first_thread());
  }
}

void TensorMemory::refuse_unallocated(Word column, const Accessor& who, const char* verb) const {
  Fault fault(Fault::Kind::memory,
              fmt::format("{} column {} of tensor memory{}, which is not allocated", verb, column,
                          name_of_other_block(block_.rank, who)),
              who.first_thread(),
              column < kColumns ? retired_at_[column / kLeastColumns] : kNoSite);
  fault.role_of_other = "it was freed";
  throw Fault(fault);
}

void TensorMemory::require_usable(const Patch& patch, const Accessor& who, const char* verb) const {
  for (Word each = patch.column; each < patch.column + patch.columns;
       each += kLeastColumns - each % kLeastColumns) {
    const Word unit = each / kLeastColumns;
    if (each >= kColumns || !allocated_by_[unit] || retired_at_[unit] != kNoSite)
      refuse_unallocated(each, who, verb);
  }
}

void TensorMemory::require_done(AsyncWork* earlier, const Accessor& who, const char* verb,
                                Word lane, Word column, bool is_reading) const {
  if (earlier == nullptr || earlier->is_done_for(who, block_.ordering)) return;
  if (block_.grid.suppressions.passes_over(who.site, earlier->starter.site)) return;
  throw earlier->race_with(who,
                           fmt::format("{} tensor memory at lane {}, column {}{}", verb, lane,
                                       column, name_of_other_block(block_.rank, who)),
                           is_reading);
}

void TensorMemory::read(const Patch& patch, AsyncWork& work) {
  require_usable(patch, work.starter, "reads");
  for (Word lane = patch.lane; lane < patch.lane + patch.lanes; lane += kStrip) {
    for (Word each = patch.column; each < patch.column + patch.columns; ++each) {
      Strip& strip = strip_at(lane, each);
      if (!run_in_order(strip.write, work) || (strip.write != nullptr && strip.write->is_product()))
        require_done(strip.write, work.starter, "reads", lane, each, false);
      const auto own = std::ranges::find(strip.reads, work.progress, &AsyncWork::progress);
      (own != strip.reads.end() ? *own : strip.reads.emplace_back()) = &work;
    }
  }
}

void TensorMemory::write(const Patch& patch, AsyncWork& work) {
  require_usable(patch, work.starter, "writes");
  for (Word lane = patch.lane; lane < patch.lane + patch.lanes; lane += kStrip) {
    for (Word each = patch.column; each < patch.column + patch.columns; ++each) {
      Strip& strip = strip_at(lane, each);
      if (!run_in_order(strip.write, work))
        require_done(strip.write, work.starter, "writes", lane, each, false);
      for (AsyncWork* read : strip.reads) {
        if (!run_in_order(read, work)) require_done(read, work.starter, "writes", lane, each, true);
      }
      strip.write = &work;
      strip.reads.clear();
    }
  }
}

}  // namespace kernvet::cuda::ptx
