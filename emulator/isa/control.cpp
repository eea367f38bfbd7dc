// Branches, calls, traps, and the instructions that only give hints.
#include "emulator/isa/access.h"
#include "emulator/isa/lanewise.h"
#include "emulator/isa/printing.h"

namespace kernvet::cuda::ptx {
namespace {

void run_trap(const Step& /*step*/, Warp& warp, Word lanes) {
  throw Fault(Fault::Kind::error, "traps", warp.thread(std::countr_zero(lanes)));
}

Step& emit_branch(Decoder& d, int label) {
  Step& step = d.emit(nullptr, {}, {});
  step.flow = Step::Flow::branch;
  step.target = label;
  return step;
}

}  // namespace

void decode_branch(Decoder& d) {
  d.take("uni");
  emit_branch(d, d.translation().label(d.term(0).name));
}

void decode_indexed_branch(Decoder& d) {
  d.take("uni");
  const Operand index = d.source(0, kB32);
  Wide place = 0;
  for (const Term& target : d.translation().branch_targets(d.term(1).name)) {
    // A step has one guard, so `is_taken` combines the instruction's guard with the comparison.
    const Operand is_taken = d.temporary();
    d.apply(lanewise([](Word) { return false; }), is_taken, {index}).is_guarded = false;
    d.apply(lanewise([](Word a, Word b) { return a == b; }), is_taken,
            {index, d.constant(place++)});
    Step& step = emit_branch(d, d.translation().label(target.name));
    step.guard = is_taken;
    step.is_guarded = true;
    step.is_guard_negated = false;
  }
  d.emit(run_trap, {}, {});
}

void decode_call(Decoder& d) {
  d.take("uni");
  const int callee = d.argument(0).form == Argument::Form::list ? 1 : 0;
  const std::string_view name = d.term(callee).name;
  const std::vector<Term> none;
  const std::vector<Term>& results = callee == 1 ? d.argument(0).terms : none;
  const std::vector<Term>& arguments =
      d.argument_count() > callee + 1 ? d.argument(callee + 1).terms : none;
  if (d.argument_count() > callee + 2) throw NotDecoded{"through a pointer"};
  if (name == "__assertfail") return emit_failed_assertion(d, arguments);
  if (name == "vprintf") return emit_printf(d, results, arguments);
  d.require(d.is_all_taken());  // a callee's steps cannot be taken back
  // Lanes whose guard is false branch past the inlined callee.
  const int after = d.translation().new_label();
  if (Step& skip = emit_branch(d, after); skip.is_guarded) {
    skip.is_guard_negated = !skip.is_guard_negated;
  } else {
    const int first = d.translation().new_label();
    skip.target = first;
    d.translation().place_label(first);
  }
  d.translation().inline_call(name, results, arguments);
  d.translation().place_label(after);
}

// The instruction changes no result, whatever its modifiers and arguments.
void decode_hint(Decoder& d) {
  d.take_all_starting("");
  for (int i = 0; i < d.argument_count(); ++i) d.argument(i);
  d.emit(run_nothing, {}, {});
}

void decode_exit(Decoder& d) { d.emit(nullptr, {}, {}).flow = Step::Flow::exit; }

void decode_return(Decoder& d) {
  d.take("uni");
  if (d.translation().is_in_kernel()) return decode_exit(d);
  emit_branch(d, d.translation().return_label());
}

void decode_trap(Decoder& d) { d.emit(run_trap, {}, {}); }

}  // namespace kernvet::cuda::ptx
