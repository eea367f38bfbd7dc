#include "reference/spec/layernorm.h"

#include "reference/spec/checks.h"

namespace kernvet {

void validate(const LayerNormArgs& args) {
  const Checks check("layernorm");
  check.not_negative("eps", args.options.eps);
  check.rows("x", args.x);
  check.shape("gamma", args.gamma, {args.x.shape[-1]}, "[E]");
  check.shape("beta", args.beta, {args.x.shape[-1]}, "[E]");
  check.shape("d_out", args.d_out, args.x.shape, "[...,E]");
  check.shape("out", args.out, args.x.shape, "[...,E]");
  check.shape("mean", args.mean, args.x.shape.without(-1), "[...]");
  check.shape("rstd", args.rstd, args.x.shape.without(-1), "[...]");
  check.gradient("d_x", args.d_x, args.x, args.d_out);
  check.gradient("d_gamma", args.d_gamma, args.gamma, args.d_out);
  check.gradient("d_beta", args.d_beta, args.beta, args.d_out);
}

}  // namespace kernvet
