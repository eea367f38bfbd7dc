// ld and st.
#include "emulator/isa/access.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr int kMostElements = 8, kMostAccessBytes = 64;

struct LoadOrStore : Transfer {
  Semantics semantics;
};

template <class T>
void scatter_to_register(Warp& warp, const Operand& result, Word lanes,
                         const std::byte* const (&sources)[kWarp], int offset) {
  for_each_bit(lanes, [&](int lane) {
    T value;
    std::memcpy(&value, sources[lane] + offset, sizeof value);
    warp.set(result, lane, static_cast<Wide>(value));  // NOLINT(bugprone-signed-char-misuse)
  });
}

// A volatile load of data is checked as a plain one.
Accessor reader_of(const Step& step, const Semantics& semantics, const Warp& warp) {
  Accessor who{warp.index, 0, warp.site};
  who.is_strong = step.is_strong && (step.reads_flag || !semantics.is_volatile);
  who.is_read_only = semantics.is_read_only;
  who.is_for_block = !semantics.is_for_gpu;
  who.is_cached = !step.is_strong && !semantics.skips_cache;
  return who;
}

// The lanes whose read races with a write. Their values count as undefined, which is no fault yet:
// in a kernel that works in place, Triton has spare threads load such values and drop them.
Word racing_reads(const Access& access, Warp& warp, Word lanes, int bytes, Accessor who) {
  GlobalMemory::Writer& writer = warp.block.writer;
  Word racing = 0;
  for_each_bit(lanes, [&](int lane) {
    if (!access.region(lane).note_read()) return;
    who.lanes = Word{1} << lane;
    writer.hold(access.address(lane));
    const std::optional<Fault> race =
        writer.read(access.region(lane), access.address(lane), bytes, who);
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
  SharedMemory& shared = warp.block.shared;
  const std::byte* sources[kWarp];
  Word undefined[kMostElements] = {}, in_global = 0;
  Site source = warp.site;
  Accessor who = reader_of(step, own.semantics, warp);
  const bool may_be_padding = size == 1 && elements > 1;  // nvcc loads a struct's padding so
  access.for_each_space(own.space, [&](Space space, Word some) {
    if (space == Space::global) {
      access.check_global(some, "reads");
      warp.note_access(some);
      for_each_bit(some, [&](int lane) { sources[lane] = access.global(lane); });
      for (Word& of_element : undefined) of_element |= access.unknown_lanes(some);
      in_global = some;
      if (step.reads_flag) return;
      const Word racing = racing_reads(access, warp, some, bytes, who);
      for (Word& of_element : undefined) of_element |= racing;
    } else if (space == Space::shared) {
      for_each_bit(some, [&](int lane) {
        const Word address = access.shared_address(lane);
        who.lanes = Word{1} << lane;
        const bool is_defined = shared.read(address, bytes, who);
        sources[lane] = shared.at(address);
        for (int i = 0; !is_defined && !may_be_padding && i < elements; ++i) {
          if (shared.is_any_defined(address + i * size, size)) continue;
          undefined[i] |= who.lanes;
          source = shared.source_at(address + i * size, source);
        }
      });
      access.count_bank_conflicts(some);
      warp.note_access(some);
    } else if (space == Space::param && step.operands.back().is_constant) {
      std::ranges::fill(sources, access.parameter(std::countr_zero(some)));
    } else {
      for_each_bit(some, [&](int lane) {
        sources[lane] =
            space == Space::local ? access.local(lane, "reads") : access.parameter(lane);
        for (int i = 0; space == Space::local && warp.undefined.is_any() && i < elements; ++i) {
          const auto kept =
              warp.undefined.of_local(access.local_address(lane) + i * size, size, lane);
          undefined[i] |= kept.mask;
          source = kept.mask != 0 ? kept.source : source;
        }
      });
    }
  });
  const auto scatter =
      size == 8   ? scatter_to_register<Wide>
      : size == 4 ? own.is_signed ? scatter_to_register<std::int32_t> : scatter_to_register<Word>
      : size == 2
          ? own.is_signed ? scatter_to_register<std::int16_t> : scatter_to_register<std::uint16_t>
      : own.is_signed ? scatter_to_register<std::int8_t>
                      : scatter_to_register<std::uint8_t>;
  for (int i = 0; i < elements; ++i) {
    scatter(warp, step.operands[i], lanes, sources, i * size);
    warp.undefined.set(step.operands[i], lanes, {undefined[i], source});
  }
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
  std::byte values[kWarp][kMostAccessBytes + sizeof(Wide)];
  Undefined::Lanes undefined;
  for (int i = 0; i < elements; ++i) {
    // Each element is copied as 8 bytes, and the next element overwrites the excess.
    for_each_bit(lanes, [&](int lane) {
      const Wide value = warp.get(step.operands[i], lane);
      std::memcpy(values[lane] + i * size, &value, sizeof value);
    });
    undefined = undefined | (warp.undefined.of(step.operands[i]) & lanes);
  }
  if (step.is_strong) note_release(own.semantics, warp);
  access.for_each_space(own.space, [&](Space space, Word some) {
    if (space == Space::global) {
      access.check_global(some, "writes");
      Undefined::forbid((undefined | warp.undefined.misled()) & some, warp, "stores");
      block.writer.signal(warp.index, step.is_strong);
      for_each_bit(some, [&](int lane) {
        Accessor who = access.by(lane);
        who.is_for_block = !own.semantics.is_for_gpu;
        who.overwrites = step.is_strong;
        block.writer.hold(access.address(lane));
        block.writer.write(access.region(lane), access.address(lane), bytes, who, values[lane]);
      });
      block.writer.let_go();
    } else if (space == Space::shared) {
      for_each_bit(some, [&](int lane) {
        Accessor who = access.by(lane);
        who.is_volatile = own.semantics.is_volatile;
        who.overwrites = step.is_strong;
        who.is_rough = step.is_reduced && block.grid.launch.is_from_triton;
        block.shared.write(access.shared_address(lane), bytes, who, values[lane]);
      });
      for (int i = 0; undefined.mask != 0 && i < elements; ++i) {
        const Undefined::Lanes of_element = warp.undefined.of(step.operands[i]) & some;
        for_each_bit(of_element.mask, [&](int lane) {
          block.shared.undefine(access.shared_address(lane) + i * size, size, of_element.source);
        });
      }
      access.count_bank_conflicts(some);
      warp.note_access(some);
    } else if (space == Space::local) {
      for_each_bit(some, [&](int lane) {
        std::memcpy(access.local(lane, "writes"), values[lane], bytes);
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
  step.payload = LoadOrStore{describe_access(d, step, address, type, elements, stores), semantics};
}

void decode_load_or_store(Decoder& d) {
  const bool stores = d.opcode() == "st";
  Semantics semantics = take_semantics(d);
  semantics.skips_cache = (d.has("cg") || d.has("cv")) && !d.has("nc");
  take_cache_hints(d, 2);
  semantics.is_read_only = d.take("nc") || d.opcode() == "ldu";
  const int elements = 1 << (d.take_one_of({"v2", "v4", "v8"}) + 1);
  const Type type = d.take_type();
  const AddressOperand address = take_address(d, stores ? 0 : 1, take_space(d));
  std::vector<Operand> values;
  for (const Term& term : d.vector(stores ? 1 : 0, elements)) {
    values.push_back(stores ? d.any_source(term, type) : d.any_result(term, type));
    d.require(values.back().is_wide || !type.is_wide());
  }
  emit_load_or_store(d, stores, address, type, values, semantics);
}

}  // namespace kernvet::cuda::ptx
