// rstd = 1 / √(mean(x²) + eps)     normed = x · rstd     out = normed · (gamma + gamma_offset)
// With a residual, residual_out = x + residual takes the place of x.
#include "reference/ops/rmsnorm.h"

#include <memory>

#include "reference/bounds/every_row.h"

namespace kernvet::reference {
namespace rms {
namespace {

// Of these rows and columns. One addition of two inputs errs relative to its result.
Bounded residual_sum(const RmsNormArgs& args, const Indices& rows, const Indices& columns,
                     const Precision& precision) {
  const Matrix sum = load(args.x, rows, columns) + load(args.residual, rows, columns);
  return within(sum, Matrix::Zero(sum.rows(), sum.cols()), precision);
}

// What is normalized. A kernel may go on from the sum as it stored it, or from the unrounded one.
Bounded input_of(const RmsNormArgs& args, const Indices& rows, const Indices& columns,
                 const Precision& precision) {
  if (!args.residual) return given(load(args.x, rows, columns), precision);
  return may_store_as(args.residual.dtype, residual_sum(args, rows, columns, precision));
}

Bounded rstd_of(const Bounded& x, const RmsNormArgs& args) {
  return inverse_root(row_mean(x * x) + args.options.eps);
}

Bounded weight_of(const RmsNormArgs& args, const Precision& precision) {
  const Bounded gamma = given(load(args.gamma), precision);
  return args.options.gamma_offset == 0 ? gamma : may_round(gamma + args.options.gamma_offset);
}

Expectations of_rows(const RmsNormArgs& args, const Indices& rows, const Precision& precision) {
  const Index width = args.x.shape[-1];
  const Indices columns = indices_below(width);
  const Bounded x = input_of(args, rows, columns, precision);
  const Bounded weight = down(weight_of(args, precision), std::ssize(rows));
  const Bounded rstd = rstd_of(x, args), row_rstd = across(rstd, width);
  const Bounded normed = x * row_rstd;
  // As in Llama, `normed` may be rounded before the weight multiplies it.
  Expectations result{{"rstd", expect(as_used(rstd))}, {"out", expect(may_round(normed) * weight)}};
  if (args.residual) result["residual_out"] = expect(residual_sum(args, rows, columns, precision));
  if (!args.d_out) return result;

  // Autograd reaches the projection through rstd³, which takes two more products.
  constexpr int kStepsOfCube = 2;
  const Bounded d_normed = may_round(given(load(args.d_out, rows), precision) * weight);
  const Bounded projection = with_more_steps(row_mean(d_normed * normed), kStepsOfCube);
  Bounded d_x = row_rstd * (d_normed - normed * across(projection, width));
  if (args.d_residual_out) d_x = may_round(d_x) + given(load(args.d_residual_out, rows), precision);
  result["d_x"] = expect(d_x);
  // Where the two types differ, one gradient may be a converted copy of the other.
  if (args.residual)
    result["d_residual"] = expect(args.residual.dtype == args.x.dtype ? d_x : may_round(d_x));
  return result;
}

// d_gamma = Σ_rows d_out · normed
Expected d_gamma(const RmsNormArgs& args, const Bounded& rstd, const Indices& columns) {
  const Indices rows = indices_below(rstd.value.rows());
  const Bounded x = input_of(args, rows, columns, *rstd.precision);
  const Bounded d_out = given(load(args.d_out, rows, columns), *rstd.precision);
  return expect_column_sums(may_round(d_out * may_round(x * across(rstd, std::ssize(columns)))));
}

}  // namespace
}  // namespace rms

std::vector<Sheet> rmsnorm_sheets(const RmsNormArgs& args, const Precision& precision) {
  validate(args);
  const Shape& shape = args.x.shape;
  const Index count = shape.without(-1).elements();
  std::vector<Sheet> sheets{{.outputs = {{"rstd", shape.without(-1)},
                                         {"out", shape},
                                         {"d_x", shape},
                                         {"residual_out", shape},
                                         {"d_residual", shape}},
                             .rows = count,
                             .columns = shape[-1],
                             .whole_rows = true,
                             .expect = [=](const Indices& rows, const Indices&) {
                               return rms::of_rows(args, rows, precision);
                             }}};
  if (!args.d_out) return sheets;

  const auto every_row =
      std::make_shared<EveryRow>(shape, precision, [=](const Indices& rows, const Precision& own) {
        const Indices columns = indices_below(args.x.shape[-1]);
        return std::vector{rms::rstd_of(rms::input_of(args, rows, columns, own), args)};
      });
  const auto sum = [=](const Indices&, const Indices& columns) {
    return Expectations{{"d_gamma", rms::d_gamma(args, every_row->statistics()[0], columns)}};
  };
  sheets.push_back({{{"d_gamma", args.gamma.shape}}, 1, shape[-1], false, count, sum});
  return sheets;
}

Expectations rmsnorm(const RmsNormArgs& args, const Precision& precision) {
  return assembled(rmsnorm_sheets(args, precision));
}

}  // namespace kernvet::reference
