#include "optimized/cpu/ops/rmsnorm.h"

#include <cmath>

#include "optimized/cpu/blocks/row_math.h"
#include "optimized/cpu/blocks/row_tasks.h"
#include "reference/spec/checks.h"

namespace kernvet::cpu {
namespace {

void accept(const RmsNormArgs& args) {
  validate(args);
  refuse_f64("rmsnorm",
             {&args.x, &args.gamma, &args.d_out, &args.out, &args.rstd, &args.d_x, &args.d_gamma,
              &args.residual, &args.d_residual_out, &args.residual_out, &args.d_residual});
}

void load_weight(const RmsNormArgs& args, float* weight) {
  const Index width = args.gamma.shape[0];
  widen(Rows(args.gamma), 1, width, weight);
  for (Index c = 0; c < width; ++c) weight[c] += static_cast<float>(args.options.gamma_offset);
}

// Row r of x + residual, in `buffer` unless it is x's own memory. `spare` is overwritten.
const float* input_row(const MatrixView& x, const MatrixView& residual, Index r, float* buffer,
                       float* spare) {
  const float* row = read_row(x.row(r), x.columns(), buffer);
  if (!residual) return row;
  add(row, read_row(residual.row(r), x.columns(), spare), x.columns(), buffer);
  return buffer;
}

}  // namespace

void rmsnorm_forward(const RmsNormArgs& args, Workspace& workspace) {
  accept(args);
  Checks("rmsnorm").present("out", args.out);
  const MatrixView x(args.x), residual(args.residual), rstds(args.rstd, 0);
  const RowWriter out(args.out), residual_out(args.residual_out);
  const Index width = x.columns();
  const RowTasks tasks(x.rows(), width, 2);
  float* weight = workspace.reserve(tasks.stride() + tasks.floats());
  load_weight(args, weight);
  tasks.run(weight + tasks.stride(), [&](Index r, float* buffer) {
    const float* row = input_row(x, residual, r, buffer, buffer + tasks.stride());
    if (residual) residual_out.finish(r, row, {&residual});
    const double mean_square = dot(row, row, width) / static_cast<double>(width);
    const auto rstd = static_cast<float>(1 / std::sqrt(mean_square + args.options.eps));
    float* result = out.start(r, buffer);
    rmsnorm_row(row, weight, rstd, width, result);
    out.finish(r, result, {&x});
    if (rstds) narrow(&rstd, 0, 1, 1, rstds.row(r));
  });
}

// Each run of rows has its own sums for d_gamma, which are then added in order.
void rmsnorm_backward(const RmsNormArgs& args, Workspace& workspace) {
  accept(args);
  Checks("rmsnorm backward").present("d_out", args.d_out);
  Checks("rmsnorm backward").present("rstd", args.rstd);
  const MatrixView x(args.x), d_out(args.d_out), rstds(args.rstd, 0);
  const MatrixView residual(args.residual), d_residual_out(args.d_residual_out);
  const RowWriter d_x(args.d_x), d_residual(args.d_residual);
  const Index width = x.columns();
  const RowTasks tasks(x.rows(), width, 2, kWantedTasks);
  const Index stride = tasks.stride(), sum_floats = std::max<Index>(tasks.count(), 1) * stride;
  float* weight = workspace.reserve(stride + sum_floats + tasks.floats());
  float* sums = weight + stride;
  load_weight(args, weight);
  std::fill_n(sums, sum_floats, 0.0F);
  tasks.run(sums + sum_floats, [&](Index r, float* buffers) {
    float *result = residual ? buffers : d_x.start(r, buffers), *spare = buffers + stride;
    const float* row = input_row(x, residual, r, buffers, spare);
    rmsnorm_row_gradient(row, weight, read_row(d_out.row(r), width, spare), widen_one(rstds.row(r)),
                         width, result, sums + tasks.run_of(r) * stride);
    if (d_residual_out) add(result, read_row(d_residual_out.row(r), width, spare), width, result);
    d_x.finish(r, result, {&x, &d_out});
    if (residual) d_residual.finish(r, result, {&residual});
  });
  if (!args.d_gamma) return;
  for (Index task = 1; task < tasks.count(); ++task) add(sums, sums + task * stride, width, sums);
  narrow(sums, 0, 1, width, Rows(args.d_gamma));
}

}  // namespace kernvet::cpu
