#include "optimized/cpu/ops/layernorm.h"

#include "optimized/cpu/blocks/row_math.h"
#include "optimized/cpu/blocks/row_tasks.h"
#include "optimized/cpu/ops/layernorm/rows.h"
#include "reference/spec/checks.h"

namespace kernvet::cpu {
namespace {

void accept(const LayerNormArgs& args) {
  validate(args);
  refuse_f64("layernorm", {&args.x, &args.gamma, &args.beta, &args.d_out, &args.out, &args.mean,
                           &args.rstd, &args.d_x, &args.d_gamma, &args.d_beta});
}

void load_or_fill(const TensorView& view, float if_absent, Index width, float* row) {
  if (view) return widen(Rows(view), 1, width, row);
  std::fill_n(row, width, if_absent);
}

}  // namespace

void layernorm_forward(const LayerNormArgs& args, Workspace& workspace) {
  accept(args);
  Checks("layernorm").present("out", args.out);
  const MatrixView x(args.x), means(args.mean, 0), rstds(args.rstd, 0);
  const RowWriter out(args.out);
  const Index width = x.columns();
  const RowTasks tasks(x.rows(), width, 1);
  float* gamma = workspace.reserve(2 * tasks.stride() + tasks.floats());
  float* beta = gamma + tasks.stride();
  load_or_fill(args.gamma, 1, width, gamma);
  load_or_fill(args.beta, 0, width, beta);
  tasks.run(beta + tasks.stride(), [&](Index r, float* buffer) {
    const RowTarget result = out.target(r, buffer);
    const RowMoments moments = layernorm_row(read_row(x.row(r), width, buffer), gamma, beta,
                                             args.options.eps, width, result);
    out.finish(r, result.floats, {&x});
    if (means) narrow(&moments.mean, 0, 1, 1, means.row(r));
    if (rstds) narrow(&moments.rstd, 0, 1, 1, rstds.row(r));
  });
}

// Each run of rows has its own sums for d_gamma and then d_beta, which are added in order.
void layernorm_backward(const LayerNormArgs& args, Workspace& workspace) {
  accept(args);
  const Checks check("layernorm backward");
  check.present("d_out", args.d_out);
  check.present("mean", args.mean);
  check.present("rstd", args.rstd);
  const MatrixView x(args.x), d_out(args.d_out), means(args.mean, 0), rstds(args.rstd, 0);
  const RowWriter d_x(args.d_x);
  const Index width = x.columns();
  const RowTasks tasks(x.rows(), width, 2, kWantedTasks);
  const Index stride = tasks.stride(), sum_floats = std::max<Index>(tasks.count(), 1) * 2 * stride;
  float* gamma = workspace.reserve(stride + sum_floats + tasks.floats());
  float* sums = gamma + stride;
  load_or_fill(args.gamma, 1, width, gamma);
  std::fill_n(sums, sum_floats, 0.0F);
  tasks.run(sums + sum_floats, [&](Index r, float* buffers) {
    const RowTarget result = d_x.target(r, buffers);
    float* own_sums = sums + tasks.run_of(r) * 2 * stride;
    layernorm_row_gradient(read_row(x.row(r), width, buffers), gamma,
                           read_row(d_out.row(r), width, buffers + stride),
                           {widen_one(means.row(r)), widen_one(rstds.row(r))}, width, result,
                           own_sums, own_sums + stride);
    d_x.finish(r, result.floats, {&x, &d_out});
  });
  for (Index task = 1; task < tasks.count(); ++task)
    add(sums, sums + task * 2 * stride, 2 * stride, sums);
  if (args.d_gamma) narrow(sums, 0, 1, width, Rows(args.d_gamma));
  if (args.d_beta) narrow(sums + stride, 0, 1, width, Rows(args.d_beta));
}

}  // namespace kernvet::cpu
