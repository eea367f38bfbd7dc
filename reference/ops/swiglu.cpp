#include "reference/ops/swiglu.h"

#include "reference/ops/swiglu_allowance.h"

namespace kernvet::reference {

// sigmoid = 1 / (1 + exp(-gate))        silu = gate · sigmoid        out = silu · up
// slope   = sigmoid · (1 + gate · (1 - sigmoid))
// d_gate  = d_out · up · slope          d_up = d_out · silu
std::vector<Sheet> swiglu_sheets(const SwiGluArgs& args, const Precision& precision) {
  validate(args);
  const auto activate = [=](const Indices& rows, const Indices& columns) {
    SwiGluSteps s{.gate = load(args.gate, rows, columns), .up = load(args.up, rows, columns)};
    s.sigmoid = 1 / (1 + exp_of(-s.gate));
    s.complement = 1 / (1 + exp_of(s.gate));
    s.silu = s.gate * s.sigmoid;
    Expectations result{{"out", expect(s.silu * s.up, silu_product_error(s, s.up, precision))}};
    if (!args.d_out) return result;

    s.d_out = load(args.d_out, rows, columns);
    s.slope = s.sigmoid * (1 + s.gate * s.complement);
    result["d_gate"] = expect(s.d_out * s.up * s.slope, d_gate_error(s, precision));
    result["d_up"] = expect(s.d_out * s.silu, silu_product_error(s, s.d_out, precision));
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
