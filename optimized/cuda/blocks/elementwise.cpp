#include "optimized/cuda/blocks/elementwise.h"

#include <algorithm>

#include "support/integers.h"

namespace kernvet::cuda {

int team_for(Index threads) {
  return std::bit_ceil(static_cast<Word>(std::min<Index>(threads, kRowThreads)));
}

Launch launch_over(const Matrix& matrix, std::string_view kernel) {
  return {{kernel},
          ceil_div(matrix.rows.size * ceil_div(matrix.columns.size, kRun), kRowThreads),
          kRowThreads};
}

void add(const TensorView& from, const TensorView& addend, const TensorView& to, Queue queue) {
  if (!to) return;
  const AddParams params{Matrix::of(from), Matrix::of(addend), Matrix::of(to)};
  queue.launch(launch_over(params.to, "Add"), params);
}

void sum_columns(const ScaledMatrix& from, const Matrix& to, Queue queue) {
  const Index width = to.columns.size,
              parts = std::clamp<Index>(from.matrix.rows.size / 1024, 1, 64);
  const auto launch = [&](const ColumnSumParams& params) {
    queue.launch({{"SumColumns"},
                  params.to.rows.size * ceil_div(width, kWarp),
                  kRowThreads,
                  4 * kRowThreads},
                 params);
  };
  if (parts == 1) return launch({from, to});
  const Matrix sums =
      Matrix::of(TensorView::dense(queue.take_floats(parts * width), DType::f32, {parts, width}));
  launch({from, sums});
  launch({{sums}, to});
}

}  // namespace kernvet::cuda
