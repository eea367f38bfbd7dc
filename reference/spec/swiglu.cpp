#include "reference/spec/swiglu.h"

#include "reference/spec/checks.h"

namespace kernvet {

void validate(const SwiGluArgs& args) {
  const Checks check("swiglu");
  check.finite("alpha", args.options.alpha);
  check.not_negative("limit", args.options.limit);
  check.finite("up_offset", args.options.up_offset);
  check.rows("gate", args.gate);
  check.present("up", args.up);
  check.shape("up", args.up, args.gate.shape, "that of gate");
  check.shape("d_out", args.d_out, args.gate.shape, "that of gate");
  check.shape("out", args.out, args.gate.shape, "that of gate");
  check.gradient("d_gate", args.d_gate, args.gate, args.d_out);
  check.gradient("d_up", args.d_up, args.up, args.d_out);
}

}  // namespace kernvet
