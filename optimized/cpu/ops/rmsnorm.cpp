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

const float* weight_of(const RmsNormArgs& args, float* buffer) {
  const Index width = args.gamma.shape[0];
  const float* gamma = read_row(Rows(args.gamma), width, buffer);
  const auto offset = static_cast<float>(args.options.gamma_offset);
  if (offset == 0) return gamma;
  for (Index c = 0; c < width; ++c) buffer[c] = gamma[c] + offset;
  return buffer;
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
  float* scratch = workspace.reserve(tasks.stride() + tasks.floats());
  const float* weight = weight_of(args, scratch);
  tasks.run(scratch + tasks.stride(), [&](Index r, float* buffer) {
    const float* row = input_row(x, residual, r, buffer, buffer + tasks.stride());
    if (residual) residual_out.finish(r, row, {&residual});
    const double mean_square = dot(row, row, width) / static_cast<double>(width);
    const auto rstd = static_cast<float>(1 / std::sqrt(mean_square + args.options.eps));
    const RowTarget result = out.target(r, buffer);
    rmsnorm_row(row, weight, rstd, width, result);
    out.finish(r, result.floats, {&x});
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
  float* scratch = workspace.reserve(stride + sum_floats + tasks.floats());
  float* sums = scratch + stride;
  const float* weight = weight_of(args, scratch);
  std::fill_n(sums, sum_floats, 0.0F);
  tasks.run(sums + sum_floats, [&](Index r, float* buffers) {
    // With a residual, the row is read again.
    const RowTarget target = residual ? RowTarget{buffers} : d_x.target(r, buffers);
    float *result = target.floats, *spare = buffers + stride;
    const float* row = input_row(x, residual, r, buffers, spare);
    rmsnorm_row_gradient(row, weight, read_row(d_out.row(r), width, spare), widen_one(rstds.row(r)),
                         width, target, sums + tasks.run_of(r) * stride);
    if (d_residual_out) add(result, read_row(d_residual_out.row(r), width, spare), width, result);
    d_x.finish(r, result, {&x, &d_out});
    if (residual) d_residual.finish(r, result, {&residual});
  });
  if (!args.d_gamma) return;
  for (Index task = 1; task < tasks.count(); ++task) add(sums, sums + task * stride, width, sums);
  narrow(sums, 0, 1, width, Rows(args.d_gamma));
}

}  // namespace kernvet::cpu
