// centered = x - mean(x)     rstd = 1 / √(mean(centered²) + eps)     normed = centered · rstd
// out = normed · gamma + beta
//
// The variance comes from the centered values. A kernel that takes mean(x²) - mean(x)² loses it to
// cancellation wherever the mean is large, and fails.
#include "reference/ops/layernorm.h"

#include <memory>

#include "reference/bounds/every_row.h"

namespace kernvet::reference {
namespace layer_norm {
namespace {

struct Statistics {
  Bounded mean, rstd;  // [rows, 1]
};

Statistics statistics_of(const Bounded& x, const LayerNormArgs& args) {
  const Bounded mean = row_mean(x), centered = x - across(mean, x.value.cols());
  return {mean, inverse_root(row_mean(centered * centered) + args.options.eps)};
}

Bounded normalized(const Bounded& x, const Statistics& row) {
  return (x - across(row.mean, x.value.cols())) * across(row.rstd, x.value.cols());
}

Expectations of_rows(const LayerNormArgs& args, const Indices& rows, const Precision& precision) {
  const Index width = args.x.shape[-1];
  const auto in_each_row = [&](const TensorView& view) {
    return down(given(load(view), precision), std::ssize(rows));
  };
  const Bounded x = given(load(args.x, rows), precision);
  const Statistics row = statistics_of(x, args);
  const Bounded normed = normalized(x, row);
  // Each of these may be rounded to the operand type before the next is applied.
  Bounded out = normed;
  if (args.gamma) out = may_round(out) * in_each_row(args.gamma);
  if (args.beta) out = may_round(out) + in_each_row(args.beta);
  Expectations result{{"mean", expect(as_used(row.mean))},
                      {"rstd", expect(as_used(row.rstd))},
                      {"out", expect(out)}};
  if (!args.d_out) return result;

  // Autograd reaches the projection through rstd³, which takes two more products.
  constexpr int kStepsOfCube = 2;
  Bounded d_normed = given(load(args.d_out, rows), precision);
  if (args.gamma) d_normed = may_round(d_normed * in_each_row(args.gamma));
  const Bounded projection = with_more_steps(row_mean(d_normed * normed), kStepsOfCube);
  result["d_x"] = expect(across(row.rstd, width) * (d_normed - across(row_mean(d_normed), width) -
                                                    normed * across(projection, width)));
  return result;
}

// d_gamma = Σ_rows d_out · normed          d_beta = Σ_rows d_out
Expectations of_columns(const LayerNormArgs& args, const Statistics& row, const Indices& columns) {
  const Precision& precision = *row.mean.precision;
  const Indices rows = indices_below(row.mean.value.rows());
  const Bounded d_out = given(load(args.d_out, rows, columns), precision);
  Expectations result;
  if (args.beta) result["d_beta"] = expect_column_sums(d_out);
  if (!args.gamma) return result;
  const Bounded normed = normalized(given(load(args.x, rows, columns), precision), row);
  result["d_gamma"] = expect_column_sums(may_round(d_out * may_round(normed)));
  return result;
}

}  // namespace
}  // namespace layer_norm

std::vector<Sheet> layernorm_sheets(const LayerNormArgs& args, const Precision& precision) {
  validate(args);
  const Shape shape = args.x.shape, by_row = shape.without(-1), by_column{shape[-1]};
  std::vector<Sheet> sheets{
      {.outputs = {{"mean", by_row}, {"rstd", by_row}, {"out", shape}, {"d_x", shape}},
       .rows = by_row.elements(),
       .columns = shape[-1],
       .whole_rows = true,
       .expect = [=](const Indices& rows, const Indices&) {
         return layer_norm::of_rows(args, rows, precision);
       }}};
  if (!args.d_out || (!args.gamma && !args.beta)) return sheets;

  const auto every_row =
      std::make_shared<EveryRow>(shape, precision, [=](const Indices& rows, const Precision& own) {
        const auto [mean, rstd] = layer_norm::statistics_of(given(load(args.x, rows), own), args);
        return std::vector{mean, rstd};
      });
  sheets.push_back({.outputs = {{"d_gamma", by_column}, {"d_beta", by_column}},
                    .rows = 1,
                    .columns = shape[-1],
                    .depth = by_row.elements(),
                    .expect = [=](const Indices&, const Indices& columns) {
                      const std::vector<Bounded>& all = every_row->statistics();
                      return layer_norm::of_columns(args, {all[0], all[1]}, columns);
                    }});
  return sheets;
}

Expectations layernorm(const LayerNormArgs& args, const Precision& precision) {
  return assembled(layernorm_sheets(args, precision));
}

}  // namespace kernvet::reference
