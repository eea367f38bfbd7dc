// ld and st.
#include "emulator/isa/access.h"
#include "emulator/isa/lanewise.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr int kMostElements = 8, kMostAccessBytes = 64;

// Each moves all lanes' elements between registers and memory. A lane that takes no part in a load
// must still have a source that can be read. A store's `values` has each lane's bytes in turn.
using Gather = void (*)(const Step& step, Warp& warp, Word lanes, const Address* sources,
                        Address base);
using Pack = void (*)(const Step& step, const Warp& warp, std::byte* values);

struct LoadOrStore : Transfer {
  Semantics semantics;
  Gather gather;
  Pack pack;
};

void gather_any(const Step& step, Warp& warp, Word lanes, const Address* sources, Address base) {
  const auto& own = step.as<LoadOrStore>();
  const int size = own.element_bytes, unused = 64 - 8 * size;
  for (int i = 0; i < own.elements; ++i) {
    for_each_bit(lanes, [&](int lane) {
      Wide value = 0;
      std::memcpy(&value, host_pointer(base + sources[lane]) + i * size, size);
      warp.set(step.operands[i], lane, own.is_signed ? Index(value << unused) >> unused : value);
    });
  }
}

void pack_any(const Step& step, const Warp& warp, std::byte* values) {
  const auto& own = step.as<LoadOrStore>();
  for (int lane = 0; lane < kWarp; ++lane) {
    for (int i = 0; i < own.elements; ++i, values += own.element_bytes) {
      const Wide value = warp.get(step.operands[i], lane);
      std::memcpy(values, &value, own.element_bytes);
    }
  }
}

// The same two for a common shape, whose registers are no wider than they need be.
template <class T, int kElements>
void gather_shape(const Step& step, Warp& warp, Word lanes, const Address* sources, Address base) {
  alignas(64) T values[kWarp * kElements];
  alignas(64) Lane<T> rows[kElements][kWarp];
#pragma GCC unroll 32
  for (int lane = 0; lane < kWarp; ++lane)
    std::memcpy(values + lane * kElements, host_pointer(base + sources[lane]),
                sizeof(T) * kElements);
  for (int lane = 0; lane < kWarp; ++lane) {
#pragma GCC unroll 8
    for (int i = 0; i < kElements; ++i) rows[i][lane] = values[lane * kElements + i];
  }
  for (int i = 0; i < kElements; ++i) warp.set_lanes(step.operands[i], rows[i], lanes);
}

template <class T, int kElements>
void pack_shape(const Step& step, const Warp& warp, std::byte* values) {
  alignas(64) Lane<T> rows[kElements][kWarp];
  alignas(64) T packed[kWarp * kElements];
  for (int i = 0; i < kElements; ++i)
    std::memcpy(rows[i], warp.in(step.operands[i]), sizeof rows[i]);
  for (int lane = 0; lane < kWarp; ++lane) {
#pragma GCC unroll 8
    for (int i = 0; i < kElements; ++i)
      packed[lane * kElements + i] = static_cast<T>(rows[i][lane]);
  }
  std::memcpy(values, packed, sizeof packed);
}

template <class T, int... kElements>
void choose_shape(LoadOrStore& own) {
  const auto choose = [&](int elements, Gather gather, Pack pack) {
    if (own.element_bytes == sizeof(T) && own.elements == elements)
      std::tie(own.gather, own.pack) = std::pair(gather, pack);
  };
  (choose(kElements, vectorized<gather_shape<T, kElements>>(),
          vectorized<pack_shape<T, kElements>>()),
   ...);
}

// A volatile load of data is checked as a plain one.
Accessor reader_of(const Step& step, const Semantics& semantics, const Warp& warp) {
  Accessor who{warp.id, 0, warp.site};
  who.is_strong = step.is_strong && (step.reads_flag || !semantics.is_volatile);
  who.is_read_only = semantics.is_read_only;
  who.is_for_block = !semantics.is_for_gpu;
  who.is_for_cluster = semantics.is_for_cluster;
  who.is_cached = !step.is_strong && !semantics.skips_cache;
  return who;
}

// The lanes whose read races with a write. Their values count as undefined, which is no fault yet:
// in a kernel that works in place, Triton has spare threads load such values and drop them.
Word racing_reads(const Access& access, const LaneAccess& all, Warp& warp, Accessor who) {
  GlobalMemory::Writer& writer = warp.block.writer;
  Word racing = 0, lanes = all.lanes;
  if (Region* region = access.common_region()) {
    if (!region->note_read()) return 0;
    lanes = writer.read_untouched(*region, all, who);
  }
  for_each_bit(lanes, [&](int lane) {
    if (!access.region(lane).note_read()) return;
    who.lanes = Word{1} << lane;
    writer.hold(access.address(lane));
    const std::optional<Fault> race =
        writer.read(access.region(lane), access.address(lane), all.bytes, who);
    if (!race) return;
    racing |= who.lanes;
    warp.undefined.explain(warp.site, *race);
  });
  writer.let_go();
  return racing;
}

// Comes after the values are read, since another block may write them in between.
void hear_signals(const Step& step, const Access& access, Warp& warp, Word lanes, int bytes,
                  const Accessor& who) {
  GlobalMemory::Writer& writer = warp.block.writer;
  for_each_bit(lanes, [&](int lane) {
    if (!access.region(lane).is_watched()) return;
    writer.hold(access.address(lane));
    writer.hear(access.region(lane), access.address(lane), bytes, who,
                step.reads_flag || who.is_strong);
  });
  writer.let_go();
}

// The operands are the results and the address.
void run_load(const Step& step, Warp& warp, Word lanes) {
  const auto& own = step.as<LoadOrStore>();
  const int size = own.element_bytes, elements = own.elements, bytes = own.bytes();
  Access access(step, warp, lanes, step.operands.back(), own.offset, bytes);
  Word undefined[kMostElements] = {}, in_global = 0;
  Site source = warp.site;
  Accessor who = reader_of(step, own.semantics, warp);
  const bool may_be_padding = size == 1 && elements > 1;  // nvcc loads a struct's padding so
  access.for_each_space(own.space, [&](Space space, Word some) {
    if (space == Space::global) {
      const LaneAccess& all = access.check_global(some, "reads");
      warp.note_access(some);
      in_global = some;
      const Word spoiled =
          access.unknown_lanes(some) | (step.reads_flag ? 0 : racing_reads(access, all, warp, who));
      for (Word& of_element : undefined) of_element |= spoiled;
      own.gather(step, warp, some, all.addresses, 0);
    } else if (space == Space::shared) {
      SharedMemory& shared = access.shared();
      const LaneAccess& all = access.in_shared(some);
      for_each_bit(shared.read(all, who), [&](int lane) {
        const Word address = access.shared_address(lane);
        for (int i = 0; !may_be_padding && i < elements; ++i) {
          if (shared.is_any_defined(address + i * size, size)) continue;
          undefined[i] |= Word{1} << lane;
          source = shared.source_at(address + i * size, source);
        }
      });
      warp.note_access(some);
      own.gather(step, warp, some, all.addresses, reinterpret_cast<Address>(shared.at(0)));
    } else {
      const auto source_of = [&](int lane) {
        return reinterpret_cast<Address>(space == Space::local ? access.local(lane, "reads")
                                                               : access.parameter(lane));
      };
      Address sources[kWarp] = {};
      const Address first = source_of(std::countr_zero(some));
      const bool is_uniform = space == Space::param && step.operands.back().is_constant;
      for_each_bit(is_uniform ? 0 : some, [&](int lane) {
        sources[lane] = source_of(lane) - first;
        for (int i = 0; space == Space::local && warp.undefined.is_any() && i < elements; ++i) {
          const auto kept =
              warp.undefined.of_local(access.local_address(lane) + i * size, size, lane);
          undefined[i] |= kept.mask;
          source = kept.mask != 0 ? kept.source : source;
        }
      });
      own.gather(step, warp, some, sources, first);
    }
  });
  for (int i = 0; i < elements; ++i)
    warp.undefined.set(step.operands[i], lanes, {undefined[i], source});
  if (!step.is_strong) return;
  note_acquire(step, warp, who.is_strong || in_global != 0);
  if (step.is_result_used) hear_signals(step, access, warp, in_global, bytes, who);
  refresh_cache(own.semantics, warp);
}

// The operands are the values and the address.
void run_store(const Step& step, Warp& warp, Word lanes) {
  const auto& own = step.as<LoadOrStore>();
  const int size = own.element_bytes, elements = own.elements, bytes = own.bytes();
  Access access(step, warp, lanes, step.operands.back(), own.offset, bytes);
  Block& block = warp.block;
  alignas(64) std::byte values[kWarp * kMostAccessBytes];
  own.pack(step, warp, values);
  Undefined::Lanes undefined;
  for (int i = 0; warp.undefined.is_any() && i < elements; ++i)
    undefined = undefined | (warp.undefined.of(step.operands[i]) & lanes);
  if (step.is_strong) note_release(own.semantics, warp);
  Accessor who{warp.id, 0, warp.site, step.is_strong};
  who.overwrites = step.is_strong;
  access.for_each_space(own.space, [&](Space space, Word some) {
    if (space == Space::global) {
      const LaneAccess& all = access.check_global(some, "writes");
      Undefined::forbid((undefined | warp.undefined.misled()) & some, warp, "stores");
      block.writer.signal(warp.id, step.is_strong);
      if (access.common_region() != nullptr && !step.is_strong)
        some = block.writer.write_untouched(*access.common_region(), all, who, values);
      for_each_bit(some, [&](int lane) {
        Accessor one = who;
        one.lanes = Word{1} << lane;
        one.is_for_block = !own.semantics.is_for_gpu;
        one.is_for_cluster = own.semantics.is_for_cluster;
        block.writer.hold(access.address(lane));
        block.writer.write(access.region(lane), access.address(lane), bytes, one,
                           values + lane * bytes);
      });
      block.writer.let_go();
    } else if (space == Space::shared) {
      who.is_volatile = own.semantics.is_volatile;
      who.is_rough = step.is_reduced && block.grid.launch.is_from_triton;
      access.shared().write(access.in_shared(some), who, values);
      for (int i = 0; undefined.mask != 0 && i < elements; ++i) {
        const Undefined::Lanes of_element = warp.undefined.of(step.operands[i]) & some;
        for_each_bit(of_element.mask, [&](int lane) {
          access.shared().undefine(access.shared_address(lane) + i * size, size, of_element.source);
        });
      }
      warp.note_access(some);
    } else if (space == Space::local) {
      for_each_bit(some, [&](int lane) {
        std::memcpy(access.local(lane, "writes"), values + lane * bytes, bytes);
        for (int i = 0; warp.undefined.is_any() && i < elements; ++i) {
          warp.undefined.set_local(access.local_address(lane) + i * size, size, Word{1} << lane,
                                   warp.undefined.of(step.operands[i]));
        }
      });
    } else {
      throw Fault(Fault::Kind::memory, "writes a parameter", warp.thread(std::countr_zero(some)));
    }
  });
}

}  // namespace

void emit_load_or_store(Decoder& d, bool stores, const AddressOperand& address, const Type& type,
                        const std::vector<Operand>& values, const Semantics& semantics) {
  Step& step = stores ? d.emit(run_store, {}, values) : d.emit(run_load, values, {});
  step.operands.push_back(address.base);
  step.is_strong = semantics.is_strong;
  if (semantics.is_volatile && address.space != Space::shared) d.kernel().may_signal_host = true;
  step.reads_flag = !stores && (semantics.is_strong || semantics.skips_cache);
  const auto elements = static_cast<int>(values.size());
  LoadOrStore own{describe_access(d, step, address, type, elements, stores), semantics, gather_any,
                  pack_any};
  const auto fits = [&](const Operand& value) { return value.is_wide == type.is_wide(); };
  if (std::ranges::all_of(values, fits) && (stores || !own.is_signed || type.bits >= 32)) {
    choose_shape<std::uint8_t, 1>(own);
    choose_shape<std::uint16_t, 1, 2, 4>(own);
    choose_shape<Word, 1, 2, 4>(own);
    choose_shape<Wide, 1, 2>(own);
  }
  step.payload = own;
}

void decode_load_or_store(Decoder& d) {
  const bool stores = d.opcode() == "st";
  Semantics semantics = take_semantics(d);
  semantics.skips_cache = (d.has("cg") || d.has("cv")) && !d.has("nc");
  take_cache_hints(d, 2);
  semantics.is_read_only = d.take("nc") || d.opcode() == "ldu";
  const int elements = 1 << (d.take_one_of({"v2", "v4", "v8"}) + 1);
  const AddressOperand address = take_address(d, stores ? 0 : 1, take_space(d));
  if (d.take("b128")) {
    const auto [low, high] = d.halves(stores ? 1 : 0);
    return emit_load_or_store(d, stores, address, kB64, {low, high}, semantics);
  }
  const Type type = d.take_type();
  d.require(type.bits >= 8);
  std::vector<Operand> values;
  for (const Term& term : d.vector(stores ? 1 : 0, elements)) {
    values.push_back(stores ? d.any_source(term, type) : d.any_result(term, type));
    d.require(values.back().is_wide || !type.is_wide());
  }
  emit_load_or_store(d, stores, address, type, values, semantics);
}

}  // namespace kernvet::cuda::ptx
