// cp.async. A copy's bytes may not be touched until its thread has waited for it.
#include <fmt/core.h>

#include "emulator/isa/access.h"
#include "emulator/isa/lanewise.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr int kMostCopiedBytes = 16;

struct Copy : Transfer {
  Index source_offset;
};

// The operands are the shared address, the global one, and how many bytes come from there. The rest
// are zeros.
void run_copy(const Step& step, Warp& warp, Word lanes) {
  const auto& own = step.as<Copy>();
  const int bytes = own.bytes();
  const Word* sizes = warp.in(step.operands[2]);
  Access to(step, warp, lanes, step.operands[0], own.offset, bytes);
  Word whole = 0, partial = 0;
  for (int lane = 0; lane < kWarp; ++lane) {
    whole |= sizes[lane] == static_cast<Word>(bytes) ? kLaneBits<>[lane] : 0;
    partial |= sizes[lane] != 0 ? kLaneBits<>[lane] : 0;
  }
  whole &= lanes;
  partial &= lanes & ~whole;
  for_each_bit(partial, [&](int lane) {
    if (sizes[lane] < static_cast<Word>(bytes)) return;
    throw Fault(Fault::Kind::memory, fmt::format("copies {} bytes into {}", sizes[lane], bytes),
                warp.thread(lane));
  });
  Access from(step, warp, whole | partial, step.operands[1], own.source_offset, bytes);
  if (whole != 0) from.check_global(whole, "reads");
  if (from.unknown_lanes(whole) != 0) throw UnknownValue();
  GlobalMemory::Writer& writer = warp.block.writer;
  const bool is_unwatched = from.common_region() != nullptr && !from.common_region()->note_read();
  for_each_bit(is_unwatched ? 0 : whole, [&](int lane) {
    writer.read_to_copy(from.region(lane), from.address(lane), bytes, from.by(lane));
  });
  for_each_bit(partial, [&](int lane) {
    GlobalMemory& memory = warp.block.grid.memory;
    const Wide address = from.address(lane);
    Region* region = memory.region_of(address, address + sizes[lane]);
    if (address % bytes != 0 || region == nullptr)
      region = &memory.check(address, bytes, from.by(lane), "reads");
    writer.read_to_copy(*region, address, static_cast<int>(sizes[lane]), from.by(lane));
    region->footprint(Footprint::Use::read).add(address, address + sizes[lane]);
    ++warp.block.counts.global_sectors;
  });
  std::byte values[kWarp * kMostCopiedBytes];
  if (whole != lanes) std::ranges::fill(values, std::byte{0});
  for_each_copy(
      whole, bytes, [&](int lane) { return values + lane * bytes; },
      [&](int lane) { return from.global(lane); });
  for_each_bit(partial, [&](int lane) {
    std::memcpy(values + lane * bytes, from.global(lane), sizes[lane]);
  });
  to.enter_own_block();
  const LaneAccess& targets = to.in_shared(lanes);
  const bool is_recorded = warp.block.shared.start_copies(targets, {warp.id, 0, warp.site}, values);
  AsyncCopies::Batch& batch =
      warp.block.copies[warp.index].add(lanes, bytes, warp.site, is_recorded);
  std::ranges::copy(targets.addresses, batch.addresses.begin());
}

void run_commit(const Step& /*step*/, Warp& warp, Word lanes) {
  warp.block.copies[warp.index].commit(lanes);
}

// Its operand is how many of a thread's latest groups may stay in flight.
void run_wait(const Step& step, Warp& warp, Word lanes) {
  warp.block.copies[warp.index].wait(lanes, warp.in(step.operands[0])[0]);
}

struct ArrivalOfCopies {
  Index offset;
  bool is_counted;  // .noinc: the mbarrier's count already includes this arrival
};

// The mbarrier gets an arrival when the thread's copies have landed. The operand is its address.
void run_arrival_of_copies(const Step& step, Warp& warp, Word lanes) {
  const auto& own = step.as<ArrivalOfCopies>();
  Block& block = warp.block;
  for_each_bit(lanes, [&](int lane) {
    const Word address = shared_address_of(step, warp, lane, step.operands[0], own.offset);
    const Accessor who = accessor_of(warp, lane);
    block.copies[warp.index].land_all(who.lanes, [&](Word to, int bytes, const auto& copier) {
      if (bytes == kAsyncChunk)
        block.shared.async().note_write(to, block.mbarriers.join_copy(address, copier));
    });
    if (!own.is_counted) block.mbarriers.expect_arrival(address, who);
    block.mbarriers.arrive(address, 1, false, who);
  });
}

}  // namespace

void decode_arrival_of_copies(Decoder& d) {
  d.require(d.take("b64"));
  d.note_async_work();
  const AddressOperand address = take_address(d, 0, take_space(d));
  d.emit(run_arrival_of_copies, {}, {address.base}).payload =
      ArrivalOfCopies{address.offset, d.take("noinc")};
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
  step.payload =
      Copy{describe_access(d, step, to, kB32, static_cast<int>(bytes / 4), true), from.offset};
}

void decode_copy_commit(Decoder& d) { d.emit(run_commit, {}, {}); }

void decode_copy_wait(Decoder& d) { d.emit(run_wait, {}, {d.source(0, kB32)}); }

void decode_copy_wait_all(Decoder& d) {
  d.emit(run_commit, {}, {});
  d.emit(run_wait, {}, {d.constant(0)});
}

}  // namespace kernvet::cuda::ptx
