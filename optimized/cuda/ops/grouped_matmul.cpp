#include "optimized/cuda/ops/grouped_matmul.h"

#include "optimized/cuda/blocks/gemm.h"
#include "optimized/limits.h"
#include "reference/spec/checks.h"

namespace kernvet::cuda {
namespace {

GroupedMatmulProblem accept(const GroupedMatmulArgs& args) {
  const GroupedMatmulProblem problem = validate(args, Memory::device);
  refuse_f64(args);
  return problem;
}

// `stacked` is the tensor that has a matrix for each group.
GemmGroups groups_of(const GroupedMatmulArgs& args, const TensorView& stacked,
                     const TensorView& scales) {
  return {.offsets = Strided::of(args.offsets),
          .count = small_size(args.weight.shape[0], "the group count"),
          .stride = stacked.strides[0],
          .scale_stride = scales ? scales.strides[0] : 0};
}

}  // namespace

void grouped_matmul_forward(const GroupedMatmulArgs& args, Queue queue) {
  const GroupedMatmulProblem problem = accept(args);
  Checks("grouped_matmul").present("out", args.out);
  gemm({.a = ScaledMatrix::of(args.x, problem.x),
        .b = ScaledMatrix::of(args.weight.at(0, 0), problem.weight(0)),
        .c = Matrix::of(args.out),
        .groups = groups_of(args, args.weight, problem.weight_scales)},
       queue);
}

void grouped_matmul_backward(const GroupedMatmulArgs& args, Queue queue) {
  const GroupedMatmulProblem problem = accept(args);
  Checks("grouped_matmul backward").present("d_out", args.d_out);
  const ScaledMatrix d_out = ScaledMatrix::of(args.d_out, problem.d_out);
  const auto steps = [&](Queue on) {
    gemm({.a = d_out,
          .b = ScaledMatrix::of(args.weight.at(0, 0), problem.weight(0)).transposed(),
          .c = Matrix::of(args.d_x),
          .groups = groups_of(args, args.weight, problem.weight_scales)},
         on);
    if (!args.d_weight) return;
    GemmGroups along_depth = groups_of(args, args.d_weight, {});
    along_depth.split_depth = true;
    gemm({.a = d_out.transposed(),
          .b = ScaledMatrix::of(args.x, problem.x).transposed(),
          .c = Matrix::of(args.d_weight.at(0, 0)),
          .groups = along_depth},
         on);
  };
  queue.rehearse(steps);
  steps(queue);
}

}  // namespace kernvet::cuda
