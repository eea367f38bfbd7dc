// The instructions on an mbarrier; see mbarriers.h. The state that an arrival returns is the number
// of its phase.
#include "emulator/isa/access.h"

namespace kernvet::cuda::ptx {
namespace {

enum class Action : int { initialize, invalidate, expect, complete, arrive, arrive_and_drop, wait };

struct MbarrierUse {
  Action action;
  Index offset;  // of the address
};

// The operands are the state, the address, and a count of arrivals or of bytes.
void run_mbarrier(const Step& step, Warp& warp, Word lanes) {
  const auto& own = step.as<MbarrierUse>();
  Undefined::forbid(warp.undefined.of(step.operands[2]) & lanes, warp, "gives an mbarrier");
  for_each_bit(lanes, [&](int lane) {
    const auto [rank, address] =
        shared_place_of(step, warp, lane, step.operands[1], own.offset, step.names_cluster);
    const Word count = warp.in(step.operands[2])[lane];
    const Accessor who = accessor_of(warp, lane);
    Mbarriers& mbarriers = warp.block.cluster.reach(rank, who).mbarriers;
    switch (own.action) {
      case Action::initialize: return mbarriers.initialize(address, count, who);
      case Action::invalidate: return mbarriers.invalidate(address, who);
      case Action::expect: return mbarriers.expect_bytes(address, count, who);
      case Action::complete: return mbarriers.expect_bytes(address, -Index{count}, who);
      default:
        warp.set(step.operands[0], lane,
                 mbarriers.arrive(address, count, own.action == Action::arrive_and_drop, who));
    }
  });
  warp.undefined.set(step.operands[0], lanes, {});
}

// The operands are the result, the address, and a state or parity.
void run_try_wait(const Step& step, Warp& warp, Word lanes) {
  Undefined::forbid(warp.undefined.of(step.operands[2]) & lanes, warp, "waits with");
  warp.undefined.set(step.operands[0], lanes, {});
  while (lanes != 0) {
    const auto request_of = [&](int lane) {
      return std::pair(warp.get(step.operands[1], lane), warp.get(step.operands[2], lane));
    };
    const int first = std::countr_zero(lanes);
    Word alike = 0;
    for_each_bit(lanes, [&](int lane) {
      alike |= request_of(lane) == request_of(first) ? Word{1} << lane : 0;
    });
    const Word address =
        shared_address_of(step, warp, first, step.operands[1], step.as<MbarrierUse>().offset);
    const bool has_ended = warp.block.mbarriers.try_wait(
        address, static_cast<Word>(request_of(first).second), {warp.id, alike, warp.site});
    if (!has_ended) warp.note_failed_wait({Warp::Wait::For::mbarrier, address, first});
    for_each_bit(alike,
                 [&](int lane) { warp.set(step.operands[0], lane, has_ended ? kAllLanes : 0); });
    lanes &= ~alike;
  }
}

void emit_on_mbarrier(Decoder& d, Action action, const Operand& result,
                      const AddressOperand& address, const Operand& value) {
  Step& step =
      d.emit(action == Action::wait ? run_try_wait : run_mbarrier, {result}, {address.base, value});
  step.passes = Step::Passes::itself;
  step.payload = MbarrierUse{action, address.offset};
}

// Takes the modifiers that all of these instructions have.
Space take_mbarrier_space(Decoder& d) {
  d.note_async_work();
  d.take_one_of({"release", "acquire", "relaxed"});
  d.take_one_of({"cta", "cluster"});
  d.require(d.take("b64"));
  return take_space(d);
}

}  // namespace

void decode_mbarrier_arrival(Decoder& d) {
  const Space space = take_mbarrier_space(d);
  const auto emit = [&](Action action, const Operand& state, const Operand& count) {
    emit_on_mbarrier(d, action, state, take_address(d, 1, space), count);
  };
  d.take("noComplete");
  const bool expects = d.take("expect_tx");
  if (expects) emit(Action::expect, d.temporary(), d.source(2, kB32));
  emit(d.opcode() == "mbarrier.arrive" ? Action::arrive : Action::arrive_and_drop,
       d.result(0, kB64), !expects && d.argument_count() > 2 ? d.source(2, kB32) : d.constant(1));
}

void decode_mbarrier_wait(Decoder& d) {
  const Space space = take_mbarrier_space(d);
  if (d.argument_count() > 3) d.argument(3);  // how long to sleep
  emit_on_mbarrier(d, Action::wait, d.result(0, kPredicate), take_address(d, 1, space),
                   d.source(2, d.take("parity") ? kB32 : kB64));
}

void decode_mbarrier_update(Decoder& d) {
  const Space space = take_mbarrier_space(d);
  const Action action = d.opcode() == "mbarrier.init"        ? Action::initialize
                        : d.opcode() == "mbarrier.inval"     ? Action::invalidate
                        : d.opcode() == "mbarrier.expect_tx" ? Action::expect
                                                             : Action::complete;
  const Operand count = action == Action::invalidate ? d.constant(0) : d.source(1, kB32);
  emit_on_mbarrier(d, action, d.temporary(), take_address(d, 0, space), count);
}

}  // namespace kernvet::cuda::ptx
