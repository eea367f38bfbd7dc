#include "optimized/cpu/ops/grouped_matmul.h"

#include "optimized/cpu/blocks/gemm.h"
#include "reference/spec/checks.h"

namespace kernvet::cpu {
namespace {

GroupedMatmulProblem accept(const GroupedMatmulArgs& args) {
  const GroupedMatmulProblem problem = validate(args);
  refuse_f64(args);
  return problem;
}

Range rows_of_group(const GroupedMatmulArgs& args, Index group) {
  return {group_start(args, group), group_start(args, group + 1) - group_start(args, group)};
}

}  // namespace

void grouped_matmul_forward(const GroupedMatmulArgs& args, Workspace& workspace) {
  const GroupedMatmulProblem problem = accept(args);
  Checks("grouped_matmul").present("out", args.out);
  const MatrixView x(args.x, 1, problem.x), out(args.out);
  std::vector<GemmPart> parts;
  for (Index g = 0; g < args.weight.shape[0]; ++g) {
    const MatrixView weight(args.weight.at(0, g), 1, problem.weight(g));
    parts.push_back(
        {{.a = x, .b = weight.transposed(), .c = out}, rows_of_group(args, g), {0, x.columns()}});
  }
  gemm_parts(std::move(parts), workspace);
}

void grouped_matmul_backward(const GroupedMatmulArgs& args, Workspace& workspace) {
  const GroupedMatmulProblem problem = accept(args);
  Checks("grouped_matmul backward").present("d_out", args.d_out);
  const MatrixView x(args.x, 1, problem.x), d_out(args.d_out, 1, problem.d_out), d_x(args.d_x);
  const Range outputs{0, d_out.columns()};
  std::vector<GemmPart> parts;
  for (Index g = 0; g < args.weight.shape[0]; ++g) {
    const MatrixView weight(args.weight.at(0, g), 1, problem.weight(g)),
        d_weight(args.d_weight.at(0, g));
    if (d_x)
      parts.push_back({{.a = d_out, .b = weight, .c = d_x}, rows_of_group(args, g), outputs});
    if (d_weight)
      parts.push_back(
          {{.a = d_out.transposed(), .b = x, .c = d_weight}, outputs, rows_of_group(args, g)});
  }
  gemm_parts(std::move(parts), workspace);
}

}  // namespace kernvet::cpu
