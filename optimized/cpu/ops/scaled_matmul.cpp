#include "optimized/cpu/ops/scaled_matmul.h"

#include "optimized/cpu/blocks/gemm.h"
#include "optimized/cpu/blocks/row_tasks.h"
#include "optimized/cpu/ops/quantize/fp4.h"
#include "reference/spec/checks.h"

namespace kernvet::cpu {
namespace {

// FP4 codes become E4M3 ones in `storage`, which the product's packing then dequantizes.
TensorView as_fp8(const TensorView& codes, Workspace& storage) {
  if (codes.dtype != DType::e2m1) return codes;
  const Index rows = codes.shape[0], pairs = codes.shape[1];
  auto* wide = reinterpret_cast<std::uint8_t*>(storage.reserve(rows * pairs / 2 + 1));
  RowTasks(rows, pairs, 0).run_by_worker([&](Index r, int) {
    unpack_fp4(Rows(codes).at(r), pairs, wide + 2 * pairs * r);
  });
  return TensorView::dense(wide, DType::e4m3, {rows, 2 * pairs});
}

}  // namespace

void scaled_matmul(const ScaledMatmulArgs& args, Workspace& workspace) {
  const ScaledMatmulProblem problem = validate(args);
  Checks("scaled_matmul").present("out", args.out);
  refuse_f64("scaled_matmul",
             {&args.a_scale, &args.b_scale, &args.out, &args.a_global_scale, &args.b_global_scale});
  double alpha = args.options.alpha;
  for (const TensorView* global : {&args.a_global_scale, &args.b_global_scale}) {
    if (*global) alpha *= *static_cast<const float*>(global->data);
  }
  thread_local Workspace for_a, for_b;  // the product takes all of `workspace`
  gemm({.a = MatrixView(as_fp8(args.a, for_a), 1, problem.a),
        .b = MatrixView(as_fp8(args.b, for_b), 1, problem.b).transposed(),
        .c = MatrixView(args.out),
        .alpha = alpha},
       workspace);
}

}  // namespace kernvet::cpu
