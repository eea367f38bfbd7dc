#include "reference/ops/swiglu.h"

#include "reference/bounds/bounded.h"

namespace kernvet::reference {

// silu = gate · sigmoid(gate)          out = silu · up
std::vector<Sheet> swiglu_sheets(const SwiGluArgs& args, const Precision& precision) {
  validate(args);
  const auto activate = [=](const Indices& rows, const Indices& columns) {
    const Bounded gate = given(load(args.gate, rows, columns), precision);
    const Bounded up = given(load(args.up, rows, columns), precision);
    const Sigmoid s = sigmoid(gate.value, precision);
    const Bounded silu = gate * s.value, rounded_silu = may_round(silu);
    Expectations result{{"out", expect(rounded_silu * up)}};
    if (!args.d_out) return result;

    const Bounded d_out = given(load(args.d_out, rows, columns), precision);
    const Bounded slope = s.value + silu * s.complement;  // its terms cancel near gate = -1.28
    result["d_gate"] = expect(may_round(d_out * up) * slope);
    result["d_up"] = expect(d_out * rounded_silu);
    return result;
  };
  const Shape& shape = args.gate.shape;
  return {{.outputs = {{"out", shape}, {"d_gate", shape}, {"d_up", shape}},
           .rows = shape.without(-1).elements(),
           .columns = shape[-1],
           .expect = activate}};
}

Expectations swiglu(const SwiGluArgs& args, const Precision& precision) {
  return assembled(swiglu_sheets(args, precision));
}

}  // namespace kernvet::reference
