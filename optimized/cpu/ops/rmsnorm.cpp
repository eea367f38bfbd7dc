#include "optimized/cpu/ops/rmsnorm.h"

#include <cmath>

#include "optimized/cpu/blocks/row_math.h"
#include "optimized/cpu/blocks/row_tasks.h"
#include "reference/spec/checks.h"

namespace kernvet::cpu {
namespace {

constexpr Index kMostPartialSums = 64;

void accept(const RmsNormArgs& args) {
  validate(args);
  refuse_f64("rmsnorm",
             {&args.x, &args.gamma, &args.d_out, &args.out, &args.rstd, &args.d_x, &args.d_gamma});
}

void load_weight(const RmsNormArgs& args, float* weight) {
  const Index width = args.gamma.shape[0];
  widen(Rows(args.gamma), 1, width, weight);
  for (Index c = 0; c < width; ++c) weight[c] += static_cast<float>(args.options.gamma_offset);
}

}  // namespace

void rmsnorm_forward(const RmsNormArgs& args, Workspace& workspace) {
  accept(args);
  Checks("rmsnorm").present("out", args.out);
  const MatrixView x(args.x), rstds(args.rstd, 0);
  const RowWriter out(args.out);
  const Index width = x.columns();
  const RowTasks tasks(x.rows(), width, 1);
  float* weight = workspace.reserve(tasks.stride() + tasks.floats());
  load_weight(args, weight);
  tasks.run(weight + tasks.stride(), [&](Index r, float* buffer) {
    const float* row = read_row(x.row(r), width, buffer);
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
  const RowWriter d_x(args.d_x);
  const Index width = x.columns();
  const RowTasks tasks(x.rows(), width, 2, kMostPartialSums);
  const Index stride = tasks.stride(), sum_floats = std::max<Index>(tasks.count(), 1) * stride;
  float* weight = workspace.reserve(stride + sum_floats + tasks.floats());
  float* sums = weight + stride;
  load_weight(args, weight);
  std::fill_n(sums, sum_floats, 0.0F);
  tasks.run(sums + sum_floats, [&](Index r, float* buffers) {
    float* result = d_x.start(r, buffers);
    rmsnorm_row_gradient(read_row(x.row(r), width, buffers), weight,
                         read_row(d_out.row(r), width, buffers + stride), widen_one(rstds.row(r)),
                         width, result, sums + tasks.run_of(r) * stride);
    d_x.finish(r, result, {&x, &d_out});
  });
  if (!args.d_gamma) return;
  for (Index task = 1; task < tasks.count(); ++task) add(sums, sums + task * stride, width, sums);
  narrow(sums, 0, 1, width, Rows(args.d_gamma));
}

}  // namespace kernvet::cpu
