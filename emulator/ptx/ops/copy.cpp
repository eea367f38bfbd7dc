// cp.async. A copy's bytes may not be touched until its thread has waited for it.
#include <fmt/core.h>

#include "emulator/ptx/ops/access.h"
#include "emulator/ptx/ops/lanewise.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr int kMostCopiedBytes = 16;

// The operands are the shared address, the global one, and how many bytes come from there. The rest
// are zeros. The mode is the global address's offset.
void run_copy(const Step& step, Warp& warp, Word lanes) {
  const int bytes = step.element_bytes * step.elements;
  const Word* sizes = warp.in(step.operands[2]);
  Access to(step, warp, lanes, step.operands[0], step.offset, bytes);
  Word whole = 0, partial = 0;
  for_each_bit(lanes, [&](int lane) {
    if (sizes[lane] > static_cast<Word>(bytes)) {
      throw Fault(Fault::Kind::memory, fmt::format("copies {} bytes into {}", sizes[lane], bytes),
                  warp.thread(lane));
    }
    if (sizes[lane] > 0)
      (sizes[lane] == static_cast<Word>(bytes) ? whole : partial) |= Word{1} << lane;
  });
  Access from(step, warp, whole | partial, step.operands[1], step.mode, bytes);
  if (whole != 0) from.check_global(whole, "reads");
  for_each_bit(partial, [&](int lane) {
    emulated::GlobalMemory& memory = warp.block.grid.memory;
    const Wide address = from.address(lane);
    if (address % bytes != 0 || memory.region_of(address, address + sizes[lane]) == nullptr)
      memory.check(address, bytes, from.by(lane), "reads");
    ++warp.block.counts.global_sectors;
  });
  Warp::Copies& copies = warp.copies.emplace_back(Warp::Copies{lanes, bytes, warp.site});
  for_each_bit(lanes, [&](int lane) {
    std::byte value[kMostCopiedBytes] = {};
    if (sizes[lane] > 0) std::memcpy(value, from.global(lane), sizes[lane]);
    copies.addresses[lane] = to.shared_address(lane);
    copies.groups[lane] = warp.committed_groups[lane];
    warp.block.shared.start_copy(copies.addresses[lane], bytes, to.by(lane), value);
  });
  to.count_bank_conflicts(lanes);
}

void run_commit(const Step& /*step*/, Warp& warp, Word lanes) {
  for_each_bit(lanes, [&](int lane) { ++warp.committed_groups[lane]; });
}

// Its operand is how many of a thread's latest groups may stay in flight.
void run_wait(const Step& step, Warp& warp, Word lanes) {
  const Word groups_left = warp.in(step.operands[0])[0];
  for (Warp::Copies& copies : warp.copies) {
    for_each_bit(copies.lanes & lanes, [&](int lane) {
      if (warp.committed_groups[lane] - copies.groups[lane] <= groups_left) return;
      warp.block.shared.land_copy(copies.addresses[lane], copies.bytes,
                                  {warp.index, Word{1} << lane, copies.site});
      copies.lanes &= ~(Word{1} << lane);
    });
  }
  std::erase_if(warp.copies, [](const Warp::Copies& copies) { return copies.lanes == 0; });
}

// The mbarrier gets an arrival when the thread's copies have landed. The operand is its address,
// and the mode is 1 if its count allows for that arrival.
void run_arrival_of_copies(const Step& step, Warp& warp, Word lanes) {
  Block& block = warp.block;
  for_each_bit(lanes, [&](int lane) {
    const Word address = shared_address_of(step, warp, lane, step.operands[0], step.offset);
    const emulated::Accessor who = accessor_of(warp, lane);
    for (Warp::Copies& copies : warp.copies) {
      if ((copies.lanes & who.lanes) == 0) continue;
      const emulated::Accessor copier{warp.index, who.lanes, copies.site};
      block.shared.land_copy(copies.addresses[lane], copies.bytes, copier);
      if (copies.bytes == emulated::kAsyncChunk)
        block.shared.async().note_write(copies.addresses[lane],
                                        block.mbarriers.join_copy(address, copier));
      copies.lanes &= ~who.lanes;
    }
    if (step.mode == 0) block.mbarriers.expect_arrival(address, who);
    block.mbarriers.arrive(address, 1, false, who);
  });
  std::erase_if(warp.copies, [](const Warp::Copies& copies) { return copies.lanes == 0; });
}

}  // namespace

void decode_arrival_of_copies(Decoder& d) {
  d.require(d.take("b64"));
  d.note_async_work();
  const AddressOperand address = take_address(d, 0, take_space(d));
  Step& step = d.emit(run_arrival_of_copies, {}, {address.base});
  step.offset = address.offset;
  step.mode = d.take("noinc") ? 1 : 0;
}

void decode_copy(Decoder& d) {
  const bool has_size = d.argument_count() > (d.has("L2::cache_hint") ? 4 : 3);
  take_cache_hints(d, 3);
  d.require(d.take("global") && take_space(d) == Space::shared);
  const AddressOperand to = take_address(d, 0, Space::shared),
                       from = take_address(d, 1, Space::global);
  const Wide bytes = d.term(2).bits;
  d.require((bytes == 4 || bytes == 8 || bytes == kMostCopiedBytes) &&
            from.offset == static_cast<int>(from.offset));
  Operand size = has_size ? d.source(3, kB32) : d.constant(bytes);
  if (has_size && d.is_predicate(d.term(3)))  // it says whether to ignore the source
    size = d.compute(kAnd32, {d.compute(kNot32, {size}), d.constant(bytes)});
  Step& step = d.emit(run_copy, {}, {to.base, from.base, size});
  describe_access(d, step, to, kB32, static_cast<int>(bytes / 4), true);
  step.mode = static_cast<int>(from.offset);
}

void decode_copy_commit(Decoder& d) { d.emit(run_commit, {}, {}); }

void decode_copy_wait(Decoder& d) { d.emit(run_wait, {}, {d.source(0, kB32)}); }

void decode_copy_wait_all(Decoder& d) {
  d.emit(run_commit, {}, {});
  d.emit(run_wait, {}, {d.constant(0)});
}

}  // namespace kernvet::cuda::ptx
