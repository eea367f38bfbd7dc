#include "reference/ops/rmsnorm.h"

#include <memory>
#include <mutex>

#include "reference/ops/rmsnorm_allowance.h"

namespace kernvet::reference {

namespace {

// rstd = 1 / √(mean(x²) + eps)          normed = x · rstd
RmsNormSteps normalized(const RmsNormArgs& args, const Indices& rows, const Precision& precision) {
  RmsNormSteps s{.options = args.options, .x = load(args.x, rows)};
  const Index width = s.x.cols();
  s.mean_square = row_sums(s.x.square()) / width;
  s.rstd = 1 / (s.mean_square + args.options.eps).sqrt();
  s.normed = s.x * across(s.rstd, width);
  s.relative_rstd_error = relative_rstd_error(s, precision);
  return s;
}

// out = normed · weight                 weight = gamma + gamma_offset
// d_normed = d_out · weight             d_x = rstd · (d_normed - normed · mean(d_normed · normed))
Expectations of_rows(const RmsNormArgs& args, const Indices& rows, const Precision& precision) {
  RmsNormSteps s = normalized(args, rows, precision);
  const Index width = s.x.cols();
  s.weight = down(load(args.gamma) + args.options.gamma_offset, s.x.rows());
  s.out = s.normed * s.weight;
  Expectations result{{"rstd", expect(s.rstd, Error::drift_only(s.relative_rstd_error * s.rstd))},
                      {"out", expect(s.out, out_error(s, precision))}};
  if (!args.d_out) return result;

  s.d_out = load(args.d_out, rows);
  s.d_normed = s.d_out * s.weight;
  s.projection = row_sums(s.d_normed * s.normed) / width;
  s.d_x = across(s.rstd, width) * (s.d_normed - s.normed * across(s.projection, width));
  result["d_x"] = expect(s.d_x, d_x_error(s, precision));
  return result;
}

// Every column of d_gamma needs the rstd of every row, so those are worked out once.
class EveryRstd {
 public:
  const RmsNormSteps& get(const RmsNormArgs& args, const Precision& precision) {
    std::call_once(once_, [&] {
      const Index count = args.x.shape.without(-1).elements();
      steps_.rstd.resize(count);
      steps_.relative_rstd_error.resize(count);
      for (const Indices& rows :
           runs_of(indices_below(count), kRunElements / args.x.shape[-1] + 1)) {
        const RmsNormSteps s = normalized(args, rows, precision);
        steps_.rstd.segment(rows[0], s.rstd.size()) = s.rstd;
        steps_.relative_rstd_error.segment(rows[0], s.rstd.size()) = s.relative_rstd_error;
      }
    });
    return steps_;
  }

 private:
  static constexpr Index kRunElements = Index{1} << 16;
  std::once_flag once_;
  RmsNormSteps steps_;
};

// d_gamma = Σ_rows d_out · normed
Expected d_gamma(const RmsNormArgs& args, RmsNormSteps s, const Indices& columns,
                 const Precision& precision) {
  const Indices rows = indices_below(s.rstd.size());
  s.normed = load(args.x, rows, columns) * across(s.rstd, std::ssize(columns));
  s.d_out = load(args.d_out, rows, columns);
  s.d_gamma = column_sums(s.d_out * s.normed);
  return expect(s.d_gamma, d_gamma_error(s, precision));
}

}  // namespace

std::vector<Sheet> rmsnorm_sheets(const RmsNormArgs& args, const Precision& precision) {
  validate(args);
  const Shape& shape = args.x.shape;
  const Index count = shape.without(-1).elements();
  std::vector<Sheet> sheets{
      {.outputs = {{"rstd", shape.without(-1)}, {"out", shape}, {"d_x", shape}},
       .rows = count,
       .columns = shape[-1],
       .whole_rows = true,
       .expect = [=](const Indices& rows, const Indices&) {
         return of_rows(args, rows, precision);
       }}};
  if (!args.d_out) return sheets;

  const auto sum = [=, rstd = std::make_shared<EveryRstd>()](const Indices&,
                                                             const Indices& columns) {
    return Expectations{{"d_gamma", d_gamma(args, rstd->get(args, precision), columns, precision)}};
  };
  sheets.push_back({{{"d_gamma", args.gamma.shape}}, 1, shape[-1], false, count, sum});
  return sheets;
}

Expectations rmsnorm(const RmsNormArgs& args, const Precision& precision) {
  return assembled(rmsnorm_sheets(args, precision));
}

}  // namespace kernvet::reference
