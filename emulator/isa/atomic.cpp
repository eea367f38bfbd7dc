// atom and red, in global and shared memory.

#include "emulator/isa/access.h"
#include "emulator/isa/updates.h"

namespace kernvet::cuda::ptx {
namespace {

// A step updates one element.
struct Atomic : Transfer {
  Update update;
  Semantics semantics;
  int vector_bytes;  // if it is the first element of a vector, which must be aligned as a whole
};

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
      values[first + i] = updated(own.update, old[i], operands[first + i], 0, true);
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
    const Wide value = updated(own.update, old, warp.get(step.operands[1], lane),
                               warp.get(step.operands[2], lane), is_global);
    warp.set(step.operands[0], lane, old);
    return value;
  };
  Accessor who{warp.id, 0, warp.site, true};
  who.is_swap = own.update.operation == Operation::swap_if_equal;
  who.overwrites = !step.is_result_used && own.update.operation == Operation::exchange;
  who.accumulates = !step.is_result_used && !who.overwrites && !who.is_swap;
  who.is_ticket = step.is_result_used && own.update.operation != Operation::exchange &&
                  (!step.operands[1].is_constant || warp.get(step.operands[1], 0) != 0);
  who.is_for_block = !own.semantics.is_for_gpu;
  who.is_for_cluster = own.semantics.is_for_cluster;
  Word undefined = 0;
  Site source = warp.site;
  note_release(own.semantics, warp);
  access.for_each_space(own.space, [&](Space space, Word some) {
    if (space == Space::global) {
      const LaneAccess& all = access.check_global(some, "updates");
      undefined |= access.unknown_lanes(some);
      block.writer.signal(warp.id, true);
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
        const bool is_defined = access.shared().read(address, bytes, access.by(lane));
        const Wide value = update(lane, access.shared().at(address), false);
        if (!is_defined) source = access.shared().source_at(address, warp.site);
        access.shared().write(address, bytes, who, &value);
        if (is_defined) return;
        undefined |= Word{1} << lane;
        if (own.update.operation != Operation::exchange)
          access.shared().undefine(address, bytes, source);
      });
      access.shared().count_conflicts(access.in_shared(some));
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
  const Operation operation = take_operation(d);
  const int elements = 1 << (d.take_one_of({"v2", "v4", "v8"}) + 1);
  const Type type = d.take_type();
  const std::optional<Update> update = update_of(operation, type);
  if (!update) throw NotDecoded();
  take_cache_hints(d, first + 2);
  AddressOperand address = take_address(d, first, take_space(d));
  // Only each element of a vector is atomic.
  for (int i = 0; i < elements; ++i, address.offset += type.bits / 8) {
    const Operand b = d.source(d.vector(first + 1, elements)[i], type);
    const Operand c = operation == Operation::swap_if_equal ? d.source(first + 2, type) : b;
    const Operand old =
        first == 1 ? d.result(d.vector(0, elements)[i], type) : d.temporary(type.is_wide());
    Step& step = d.emit(run_atomic, {old}, {b, c, address.base});
    step.is_strong = true;
    step.reads_flag = first == 1;
    step.is_swap = operation == Operation::swap_if_equal;
    step.payload = Atomic{describe_access(d, step, address, type, 1, true), *update, semantics,
                          i == 0 && elements > 1 ? elements * type.bits / 8 : 0};
  }
}

}  // namespace kernvet::cuda::ptx
