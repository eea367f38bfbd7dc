#include "reference/rmsnorm.h"

#include "reference/rmsnorm_allowance.h"

namespace kernvet::reference {

// rstd = 1 / √(mean(x²) + eps)          normed = x · rstd          weight = gamma + gamma_offset
// out  = normed · weight
// d_normed = d_out · weight             d_x = rstd · (d_normed - normed · mean(d_normed · normed))
// d_gamma  = Σ_rows d_out · normed
Expectations rmsnorm(const RmsNormArgs& args, const Precision& precision) {
  validate(args);
  RmsNormSteps s{.options = args.options, .x = load(args.x)};
  const Index width = s.x.cols();
  s.mean_square = row_sums(s.x.square()) / width;
  s.rstd = 1 / (s.mean_square + args.options.eps).sqrt();
  s.normed = s.x * across(s.rstd, width);
  s.weight = down(load(args.gamma) + args.options.gamma_offset, s.x.rows());
  s.out = s.normed * s.weight;
  Expectations result{{"rstd", expect(args.x.shape.without(-1), s.rstd, rstd_error(s, precision))},
                      {"out", expect(args.x.shape, s.out, out_error(s, precision))}};
  if (!args.d_out) return result;

  s.d_out = load(args.d_out);
  s.d_normed = s.d_out * s.weight;
  s.projection = row_sums(s.d_normed * s.normed) / width;
  s.d_x = across(s.rstd, width) * (s.d_normed - s.normed * across(s.projection, width));
  s.d_gamma = column_sums(s.d_out * s.normed);
  result["d_x"] = expect(args.x.shape, s.d_x, d_x_error(s, precision));
  result["d_gamma"] = expect(args.gamma.shape, s.d_gamma, d_gamma_error(s, precision));
  return result;
}

}  // namespace kernvet::reference
