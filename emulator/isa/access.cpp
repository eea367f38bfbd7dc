#include "emulator/isa/access.h"

#include <fmt/core.h>

#include "emulator/isa/lanewise.h"
#include "emulator/ptx/local_arrays.h"

namespace kernvet::cuda::ptx {
namespace {

template <class T>
void add_offset(const T* __restrict bases, T offset, Wide* __restrict addresses) {
  for (int lane = 0; lane < kWarp; ++lane) addresses[lane] = static_cast<T>(bases[lane] + offset);
}

// An address that is for the block's own memory need not hold its rank. One that holds another's is
// left whole, and so lies outside that memory.
SharedPlace place_of_shared(Word address, const Block& block, bool names_cluster) {
  const Word rank = address >> kRankShift, own = block.rank;
  if (rank == own || (names_cluster && rank < static_cast<Word>(block.cluster.ranks())))
    return {rank, address - (rank << kRankShift)};
  return {own, address};
}

}  // namespace

Space take_space(Decoder& d) {
  if (d.take("global")) return Space::global;
  if (d.take_one_of({"shared", "shared::cta", "shared::cluster"}) >= 0) return Space::shared;
  if (d.take_one_of({"param", "param::entry", "param::func"}) >= 0) return Space::param;
  return d.take("local") ? Space::local : d.take("const") ? Space::constant : Space::generic;
}

void take_cache_hints(Decoder& d, int arguments) {
  if (d.take("L2::cache_hint")) d.argument(std::max(arguments, d.argument_count() - 1));
  d.take_all_starting("L1::");
  d.take_all_starting("L2::");
  d.take_one_of({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
}

Semantics take_semantics(Decoder& d) {
  const int kind = d.take_one_of({"release", "acq_rel", "acquire", "relaxed", "volatile"});
  const int scope = d.take_one_of({"cta", "cluster", "gpu", "sys"});
  d.take("weak");
  if (scope == 3) d.kernel().may_signal_host = true;
  if (kind == 0 || kind == 1) d.kernel().has_partial_barriers = true;
  return {.is_strong = kind >= 0,
          .is_volatile = kind == 4,
          .releases = kind == 0 || kind == 1,
          .acquires = kind == 1 || kind == 2,
          .is_for_gpu = scope < 0 || scope >= 2,
          .is_for_cluster = scope != 0};
}

void note_release(const Semantics& semantics, Warp& warp) {
  if (!semantics.releases) return;
  if (semantics.is_for_gpu) warp.block.ordering.fence_for_gpu(warp.id);
  Block& block = warp.block;
  block.ordering.release(warp.id, block.fenced);
  if (semantics.is_for_cluster && block.ordering.has_several_blocks())
    block.ordering.release(warp.id, block.cluster.fenced);
}

void note_acquire(const Step& step, Warp& warp, bool may_be_flag) {
  if (!step.is_result_used) return;
  warp.has_polled = true;
  if (!may_be_flag) return;
  warp.block.ordering.acquire(warp.id, warp.block.fenced);
  warp.block.ordering.acquire(warp.id, warp.block.cluster.fenced);
}

void refresh_cache(const Semantics& semantics, Warp& warp) {
  if (semantics.acquires && semantics.is_for_gpu) warp.block.ordering.refresh_cache(warp.id);
}

AddressOperand take_address(Decoder& d, int index, Space space, int coordinates) {
  const Argument& argument = d.argument(index);
  d.require(argument.form == Argument::Form::address &&
            std::ssize(argument.terms) == 1 + coordinates);
  const Term& term = argument.terms[0];
  const auto offset = static_cast<Index>(term.bits);
  if (term.kind != Term::Kind::name) return {d.constant(0), offset, space};
  const Symbol symbol = d.translation().symbol(term.name);
  if (symbol.space == Space::reg) return {symbol.operand, offset, space};
  if (symbol.is_address_in_operand)
    return {symbol.operand, offset + static_cast<Index>(symbol.address), symbol.space};
  return {d.constant(symbol.address, true), offset, symbol.space};
}

Operand with_offset_added(Decoder& d, const AddressOperand& address) {
  const bool is_wide = address.base.is_wide;
  return d.compute(is_wide ? kAdd64 : kAdd32, {address.base, d.constant(address.offset, is_wide)},
                   is_wide);
}

SharedPlace shared_place_of(const Step& step, Warp& warp, int lane, const Operand& base,
                            Index offset, bool names_cluster) {
  const Wide address = Access(step, warp, Word{1} << lane, base, offset, 1).address(lane);
  const bool is_generic = address > kAllLanes;
  const Wide within = address - (is_generic ? window_of(Space::shared) : 0);
  if (within > kAllLanes) {
    throw Fault(Fault::Kind::memory,
                "names an mbarrier, or a bulk copy's side, outside shared memory",
                warp.thread(lane));
  }
  return place_of_shared(static_cast<Word>(within), warp.block, names_cluster || is_generic);
}

Word shared_address_of(const Step& step, Warp& warp, int lane, const Operand& base, Index offset) {
  const SharedPlace place = shared_place_of(step, warp, lane, base, offset, false);
  if (place.rank == static_cast<Word>(warp.block.rank)) return place.address;
  throw Fault(Fault::Kind::memory,
              "names another block's shared memory, where only its own will do", warp.thread(lane));
}

Word ranks_in_mask(const Operand& mask, const Warp& warp, int lane) {
  const Word ranks = warp.in(mask)[lane] & 0xFFFF;
  if (ranks != 0) return ranks;
  throw Fault(Fault::Kind::error, "gives a multicast a mask that names no block",
              warp.thread(lane));
}

Transfer describe_access(Decoder& d, Step& step, const AddressOperand& address, const Type& type,
                         int elements, bool writes) {
  d.require(type != kPredicate && !(writes && address.space == Space::constant));
  step.passes = Step::Passes::itself;
  step.touches_memory = true;
  step.is_local = address.space == Space::local;
  step.is_shared = address.space == Space::shared;
  const Space space = address.space == Space::constant ? Space::global : address.space;
  const Transfer transfer{space, address.offset, type.bits / 8, elements, type.is_signed()};
  Kernel& kernel = d.kernel();
  if (space == Space::generic || space == Space::shared)
    kernel.shared_granule = std::min(kernel.shared_granule, transfer.bytes());
  if (writes && (space == Space::generic || space == Space::global))
    kernel.global_granule = std::min(kernel.global_granule, transfer.bytes());
  return transfer;
}

Access::Access(const Step& step, Warp& warp, Word lanes, const Operand& base, Index offset,
               int bytes)
    : step_(step), warp_(warp), shared_(&warp.block.shared), lanes_(lanes), bytes_(bytes) {
  if (warp.undefined.is_any())
    Undefined::forbid(warp.undefined.of(base) & lanes, warp, "takes an address from");
  if (warp.block.grid.launch.is_skimmed) warp.overflows.check_address(base, warp, lanes);
  if (base.is_wide) {
    run_vectorized<add_offset<Wide>>(warp.in<Wide>(base), offset, addresses_);
  } else {
    run_vectorized<add_offset<Word>>(warp.in(base), static_cast<Word>(offset), addresses_);
  }
}

// An address just below a space's window counts as an access out of that space's bounds.
Word Access::take_lanes_in(Space space) {
  constexpr Wide kReach = Wide{1} << (kLocalArrayShift + kLocalArrayBits + 1);
  Word taken = space == Space::global ? lanes_ : 0;
  for_each_bit(lanes_ & ~taken, [&](int lane) {
    if (addresses_[lane] - window_of(space) + kReach >= 2 * kReach) return;
    addresses_[lane] -= window_of(space);
    taken |= Word{1} << lane;
  });
  lanes_ &= ~taken;
  return taken;
}

Word Access::enter_block(Word lanes, bool is_generic) {
  Block& own = warp_.block;
  if (!own.ordering.has_several_blocks()) return lanes;
  const auto place_of = [&](int lane) {
    return place_of_shared(shared_address(lane), own, is_generic || step_.names_cluster);
  };
  const Word rank = place_of(std::countr_zero(lanes)).rank;
  Word entering = 0;
  for_each_bit(lanes, [&](int lane) {
    const SharedPlace place = place_of(lane);
    if (place.rank != rank) return;
    addresses_[lane] = place.address;
    entering |= Word{1} << lane;
  });
  shared_ = &own.cluster.reach(rank, {warp_.id, entering, warp_.site}).shared;
  return entering;
}

const LaneAccess& Access::in_shared(Word lanes) {
  chosen_.assign(addresses_, lanes, bytes_);
  return chosen_;
}

const LaneAccess& Access::check_global(Word lanes, const char* verb) {
  chosen_.assign(addresses_, lanes, bytes_);
  // The data then comes from memory while the checks wait for their own tables.
#pragma GCC unroll 8
  for (int lane = 0; lane < kWarp; lane += 4)
    __builtin_prefetch(host_pointer(chosen_.addresses[lane]));
  chosen_.find_runs();
  GlobalMemory& memory = warp_.block.grid.memory;
  common_region_ = chosen_.is_aligned && chosen_.highest + bytes_ > chosen_.highest
                       ? memory.region_of(chosen_.lowest, chosen_.highest + bytes_)
                       : nullptr;
  using enum Footprint::Use;
  const Footprint::Use use = step_.is_strong                     ? strong
                             : verb == std::string_view("reads") ? read
                                                                 : write;
  if (common_region_ != nullptr) {
    Footprint& footprint = common_region_->footprint(use);
    chosen_.for_each_run([&](int first, int count) {
      footprint.add(addresses_[first], addresses_[first] + count * bytes_);
    });
  } else {
    for_each_bit(lanes, [&](int lane) {
      Accessor who = by(lane);
      who.is_swap = step_.is_swap;
      regions_[lane] = &memory.check(addresses_[lane], bytes_, who, verb);
      regions_[lane]->footprint(use).add(addresses_[lane], addresses_[lane] + bytes_);
    });
  }
  warp_.block.counts.global_sectors += chosen_.sectors();
  return chosen_;
}

Word Access::unknown_lanes(Word lanes) const {
  if (!warp_.block.grid.launch.is_skimmed) return 0;
  Word unknown = step_.is_strong ? lanes : 0;
  for_each_bit(lanes, [&](int lane) { unknown |= region(lane).is_unknown ? Word{1} << lane : 0; });
  return unknown;
}

void Access::check_within(int lane, Index address, Kernel::Place bounds, const char* verb,
                          const char* what) const {
  const bool is_inside =
      address >= bounds.offset && address <= bounds.offset + bounds.bytes - bytes_;
  if (is_inside && (address & (bytes_ - 1)) == 0) return;
  throw Fault(Fault::Kind::memory,
              fmt::format("{} {} at byte {}, {}", verb, what, address - bounds.offset,
                          is_inside ? fmt::format("misaligned for {} bytes", bytes_)
                                    : fmt::format("outside its {} bytes", bounds.bytes)),
              warp_.thread(lane));
}

std::byte* Access::local(int lane, const char* verb) const {
  const Kernel& kernel = warp_.kernel();
  const Index address = local_address(lane);
  const Wide array = (addresses_[lane] - address) >> kLocalArrayShift;
  if (array - 1 < kernel.local_arrays.size()) {
    check_within(lane, address, kernel.local_arrays[array - 1], verb, "a local array");
  } else {
    check_within(lane, static_cast<Index>(addresses_[lane]), {0, kernel.local_bytes}, verb,
                 "local memory");
  }
  return warp_.local_memory.data() + lane * kernel.local_bytes + address;
}

const std::byte* Access::parameter(int lane) const {
  check_within(lane, static_cast<Index>(addresses_[lane]), {0, warp_.kernel().parameter_bytes},
               "reads", "parameter memory");
  return warp_.block.grid.parameters.data() + addresses_[lane];
}

}  // namespace kernvet::cuda::ptx
