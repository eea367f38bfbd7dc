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

// The lanes whose read races with a write. Their values count as undefined, which is no fault yet:
// in a kernel that works in place, Triton has spare threads load such values and drop them.
Word racing_reads(const Access& access, Warp& warp, Word lanes, int bytes) {
  GlobalMemory::Writer& writer = warp.block.writer;
  Word racing = 0;
  for_each_bit(lanes, [&](int lane) {
    if (!access.region(lane).is_written.load(std::memory_order_relaxed)) return;
    writer.hold(access.address(lane));
    const std::optional<Fault> race =
        writer.race_of_read(access.region(lane), access.address(lane), bytes, access.by(lane));
    if (!race) return;
    racing |= Word{1} << lane;
    warp.undefined.explain(warp.site, *race);
  });
  writer.let_go();
  return racing;
}

// The operands are the results and the address.
void run_load(const Step& step, Warp& warp, Word lanes) {
  const auto& own = step.as<LoadOrStore>();
  const int size = own.element_bytes, elements = own.elements, bytes = own.bytes();
  Access access(step, warp, lanes, step.operands.back(), own.offset, bytes);
  SharedMemory& shared = warp.block.shared;
  const std::byte* sources[kWarp];
  Word undefined[kMostElements] = {};
  const bool may_be_padding = size == 1 && elements > 1;  // nvcc loads a struct's padding so
  access.for_each_space(own.space, [&](Space space, Word some) {
    if (space == Space::global) {
      access.check_global(some, "reads");
      warp.note_access(some);
      for_each_bit(some, [&](int lane) { sources[lane] = access.global(lane); });
      for (Word& of_element : undefined) of_element |= access.unknown_lanes(some);
      if (step.is_strong || own.semantics.skips_cache) return;
      const Word racing = racing_reads(access, warp, some, bytes);
      for (Word& of_element : undefined) of_element |= racing;
    } else if (space == Space::shared) {
      for_each_bit(some, [&](int lane) {
        const Word address = access.shared_address(lane);
        const bool is_defined = shared.read(address, bytes, access.by(lane));
        sources[lane] = shared.at(address);
        for (int i = 0; !is_defined && !may_be_padding && i < elements; ++i)
          undefined[i] |= shared.is_any_defined(address + i * size, size) ? 0 : Word{1} << lane;
      });
      access.count_bank_conflicts(some);
      warp.note_access(some);
    } else if (space == Space::param && step.operands.back().is_constant) {
      std::ranges::fill(sources, access.parameter(std::countr_zero(some)));
    } else {
      for_each_bit(some, [&](int lane) {
        sources[lane] =
            space == Space::local ? access.local(lane, "reads") : access.parameter(lane);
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
    warp.undefined.set(step.operands[i], lanes, {undefined[i], warp.site});
  }
  if (step.is_strong) note_acquire(step, warp);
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
      Undefined::forbid(undefined & some, warp, "stores");
      for_each_bit(some, [&](int lane) {
        block.writer.hold(access.address(lane));
        block.writer.write(access.region(lane), access.address(lane), bytes, access.by(lane),
                           values[lane]);
      });
      block.writer.let_go();
    } else if (space == Space::shared) {
      for_each_bit(some, [&](int lane) {
        block.shared.write(access.shared_address(lane), bytes, access.by(lane), values[lane]);
      });
      for (int i = 0; undefined.mask != 0 && i < elements; ++i) {
        for_each_bit(some & warp.undefined.of(step.operands[i]).mask, [&](int lane) {
          block.shared.undefine(access.shared_address(lane) + i * size, size);
        });
      }
      access.count_bank_conflicts(some);
      warp.note_access(some);
    } else if (space == Space::local) {
      for_each_bit(
          some, [&](int lane) { std::memcpy(access.local(lane, "writes"), values[lane], bytes); });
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
  const auto elements = static_cast<int>(values.size());
  step.payload = LoadOrStore{describe_access(d, step, address, type, elements, stores), semantics};
}

void decode_load_or_store(Decoder& d) {
  const bool stores = d.opcode() == "st";
  Semantics semantics = take_semantics(d);
  semantics.skips_cache = d.has("cg") || d.has("cv");
  take_cache_hints(d, 2);
  d.take("nc");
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
