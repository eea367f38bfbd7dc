#include "reference/spec/rmsnorm.h"

#include "reference/spec/checks.h"

namespace kernvet {

void validate(const RmsNormArgs& args) {
  const Checks check("rmsnorm");
  check.not_negative("eps", args.options.eps);
  check.finite("gamma_offset", args.options.gamma_offset);
  check.rows("x", args.x);
  check.present("gamma", args.gamma);
  check.shape("gamma", args.gamma, {args.x.shape[-1]}, "[E]");
  check.shape("d_out", args.d_out, args.x.shape, "[...,E]");
  check.shape("out", args.out, args.x.shape, "[...,E]");
  check.shape("rstd", args.rstd, args.x.shape.without(-1), "[...]");
  check.gradient("d_x", args.d_x, args.x, args.d_out);
  check.gradient("d_gamma", args.d_gamma, args.gamma, args.d_out);

  check.shape("residual", args.residual, args.x.shape, "[...,E]");
  check.shape("residual_out", args.residual_out, args.x.shape, "[...,E]");
  check.shape("d_residual_out", args.d_residual_out, args.x.shape, "[...,E]");
  check.needs("residual_out", args.residual_out, "residual", args.residual);
  check.needs("d_residual_out", args.d_residual_out, "residual", args.residual);
  check.needs("d_residual_out", args.d_residual_out, "d_out", args.d_out);
  check.gradient("d_residual", args.d_residual, args.residual, args.d_out);
}

}  // namespace kernvet
