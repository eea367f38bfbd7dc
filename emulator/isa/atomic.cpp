// atom and red, in global and shared memory.

#include "emulator/isa/access.h"
#include "emulator/isa/formats.h"

namespace kernvet::cuda::ptx {
namespace {

enum class Update : int {
  add,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  exchange,
  increment,
  decrement,
  swap_if_equal,
  add_f32,
  add_f64,
  add_f16,
  add_bf16
};

// A step updates one element.
struct Atomic : Transfer {
  Update update;
  Semantics semantics;
  int vector_bytes;  // if it is the first element of a vector, which must be aligned as a whole
};

Wide sum_of_halves(Wide a, Wide b, Format format) {
  Word sum = 0;
  for (const int shift : {0, 16}) {
    const auto value = [&](Wide codes) { return value_of_half(codes >> shift & 0xFFFF, format); };
    sum |= half_nearest(value(a) + value(b), format) << shift;
  }
  return sum;
}

[[gnu::always_inline]] inline Wide updated(const Atomic& own, Wide old, Wide b, Wide c,
                                           bool is_global) {
  const int unused = 64 - 8 * own.element_bytes;
  const auto is_below = [&](Wide x, Wide y) {
    return own.is_signed ? Index(x << unused) < Index(y << unused) : x << unused < y << unused;
  };
  // In global memory, a GPU's f32 addition flushes subnormals.
  const auto real = [&](Wide bits) {
    return float_of(is_global && (bits & 0x7F800000) == 0 ? bits & 0x80000000 : bits);
  };
  switch (own.update) {
    case Update::add: return old + b;
    case Update::min: return is_below(b, old) ? b : old;
    case Update::max: return is_below(old, b) ? b : old;
    case Update::bit_and: return old & b;
    case Update::bit_or: return old | b;
    case Update::bit_xor: return old ^ b;
    case Update::exchange: return b;
    case Update::increment: return is_below(old, b) ? old + 1 : 0;
    case Update::decrement: return old == 0 || is_below(b, old) ? b : old - 1;
    case Update::swap_if_equal: return old << unused == b << unused ? c : old;
    case Update::add_f32: return canonical(real(bits_of(real(old) + real(b))));
    case Update::add_f64: return canonical(std::bit_cast<double>(old) + std::bit_cast<double>(b));
    case Update::add_f16: return sum_of_halves(old, b, Format::f16);
    default: return sum_of_halves(old, b, Format::bf16);
  }
}

// Runs the lanes of a sum that need no check of their own, and returns the others.
Word accumulate_runs(const Step& step, Warp& warp, Region& region, const LaneAccess& access,
                     Accessor who) {
  const auto& own = step.as<Atomic>();
  const Word* operands = warp.in(step.operands[1]);
  Word left = 0, values[kWarp];
  access.for_each_run([&](int first, int count) {
    const Address address = access.addresses[first];
    warp.block.writer.hold(address);
    const auto* old = reinterpret_cast<const Word*>(host_pointer(address));
    for (int i = 0; i < count; ++i)
      values[first + i] = updated(own, old[i], operands[first + i], 0, true);
    who.lanes = lanes_of_run(first, count);
    left |= warp.block.writer.accumulate(region, address, who, values);
  });
  return left;
}

// The operands are the old value, b, c and the address.
void run_atomic(const Step& step, Warp& warp, Word lanes) {
  const auto& own = step.as<Atomic>();
  const int bytes = own.bytes();
  Access access(step, warp, lanes, step.operands[3], own.offset, bytes);
  Block& block = warp.block;
  if (own.vector_bytes > 0)
    Access(step, warp, lanes, step.operands[3], own.offset, own.vector_bytes)
        .check_global(lanes, "updates");
  Undefined::forbid(
      (warp.undefined.of(step.operands[1]) | warp.undefined.of(step.operands[2])) & lanes, warp,
      "updates memory with");
  const auto update = [&](int lane, const std::byte* memory, bool is_global) {
    Wide old = 0;
    bytes == 4 ? std::memcpy(&old, memory, 4) : std::memcpy(&old, memory, bytes);
    const Wide value = updated(own, old, warp.get(step.operands[1], lane),
                               warp.get(step.operands[2], lane), is_global);
    warp.set(step.operands[0], lane, old);
    return value;
  };
  Accessor who{warp.index, 0, warp.site, true};
  who.is_swap = own.update == Update::swap_if_equal;
  who.overwrites = !step.is_result_used && own.update == Update::exchange;
  who.accumulates = !step.is_result_used && !who.overwrites && !who.is_swap;
  who.is_ticket = step.is_result_used && own.update != Update::exchange &&
                  (!step.operands[1].is_constant || warp.get(step.operands[1], 0) != 0);
  who.is_for_block = !own.semantics.is_for_gpu;
  Word undefined = 0;
  Site source = warp.site;
  note_release(own.semantics, warp);
  access.for_each_space(own.space, [&](Space space, Word some) {
    if (space == Space::global) {
      const LaneAccess& all = access.check_global(some, "updates");
      undefined |= access.unknown_lanes(some);
      block.writer.signal(warp.index, true);
      if (who.accumulates && bytes == 4 && access.common_region() != nullptr)
        some = accumulate_runs(step, warp, *access.common_region(), all, who);
      for_each_bit(some, [&](int lane) {
        who.lanes = Word{1} << lane;
        block.writer.hold(access.address(lane));
        if (step.is_result_used && access.region(lane).is_watched()) {
          const auto race = step.reads_flag ? std::nullopt
                                            : block.writer.read_atomically(
                                                  access.region(lane), access.address(lane), who);
          if (race) warp.undefined.explain(warp.site, *race);
          undefined |= race ? Word{1} << lane : 0;
          block.writer.hear(access.region(lane), access.address(lane), bytes, who, true);
        }
        const Wide value = update(lane, access.global(lane), true);
        block.writer.write(access.region(lane), access.address(lane), bytes, who, &value);
      });
      block.writer.let_go();
    } else if (space == Space::shared) {
      for_each_bit(some, [&](int lane) {
        who.lanes = Word{1} << lane;
        const Word address = access.shared_address(lane);
        const bool is_defined = block.shared.read(address, bytes, access.by(lane));
        const Wide value = update(lane, block.shared.at(address), false);
        if (!is_defined) source = block.shared.source_at(address, warp.site);
        block.shared.write(address, bytes, who, &value);
        if (is_defined) return;
        undefined |= Word{1} << lane;
        if (own.update != Update::exchange) block.shared.undefine(address, bytes, source);
      });
      block.shared.count_conflicts(access.in_shared(some));
      warp.note_access(some);
    } else {
      throw Fault(Fault::Kind::memory, "uses an atomic outside global and shared memory",
                  warp.thread(std::countr_zero(some)));
    }
  });
  warp.undefined.set(step.operands[0], lanes, {undefined, source});
  note_acquire(step, warp);
  refresh_cache(own.semantics, warp);
}

}  // namespace

void decode_atomic(Decoder& d) {
  const int first = d.opcode() == "atom" ? 1 : 0;  // the address's place
  const Semantics semantics = take_semantics(d);
  auto update =
      d.take_enum<Update>({"add", "min", "max", "and", "or", "xor", "exch", "inc", "dec", "cas"});
  const int elements = 1 << (d.take_one_of({"v2", "v4", "v8"}) + 1);
  const Type type = d.take_type();
  d.require(type.bits >= 16 && !is_fp8(type.format) && (!type.is_real() || update == Update::add));
  if (type.is_real()) {
    update = type == kF64                 ? Update::add_f64
             : type.format == Format::f32 ? Update::add_f32
             : type.format == Format::f16 ? Update::add_f16
                                          : Update::add_bf16;
  }
  d.take("noftz");
  take_cache_hints(d, first + 2);
  AddressOperand address = take_address(d, first, take_space(d));
  // Only each element of a vector is atomic.
  for (int i = 0; i < elements; ++i, address.offset += type.bits / 8) {
    const Operand b = d.source(d.vector(first + 1, elements)[i], type);
    const Operand c = update == Update::swap_if_equal ? d.source(first + 2, type) : b;
    const Operand old =
        first == 1 ? d.result(d.vector(0, elements)[i], type) : d.temporary(type.is_wide());
    Step& step = d.emit(run_atomic, {old}, {b, c, address.base});
    step.is_strong = true;
    step.reads_flag = first == 1;
    step.payload = Atomic{describe_access(d, step, address, type, 1, true), update, semantics,
                          i == 0 && elements > 1 ? elements * type.bits / 8 : 0};
  }
}

}  // namespace kernvet::cuda::ptx
