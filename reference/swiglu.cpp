#include "reference/swiglu.h"

#include "reference/swiglu_allowance.h"

namespace kernvet::reference {

// sigmoid = 1 / (1 + exp(-gate))        silu = gate · sigmoid        out = silu · up
// slope   = sigmoid · (1 + gate · (1 - sigmoid))
// d_gate  = d_out · up · slope          d_up = d_out · silu
Expectations swiglu(const SwiGluArgs& args, const Precision& precision) {
  validate(args);
  const Shape& shape = args.gate.shape;
  SwiGluSteps s{.gate = load(args.gate), .up = load(args.up)};
  s.sigmoid = 1 / (1 + exp_of(-s.gate));
  s.complement = 1 / (1 + exp_of(s.gate));
  s.silu = s.gate * s.sigmoid;
  Expectations result{
      {"out", expect(shape, s.silu * s.up, silu_product_error(s, s.up, precision))}};
  if (!args.d_out) return result;

  s.d_out = load(args.d_out);
  s.slope = s.sigmoid * (1 + s.gate * s.complement);
  result["d_gate"] = expect(shape, s.d_out * s.up * s.slope, d_gate_error(s, precision));
  result["d_up"] = expect(shape, s.d_out * s.silu, silu_product_error(s, s.d_out, precision));
  return result;
}

}  // namespace kernvet::reference
