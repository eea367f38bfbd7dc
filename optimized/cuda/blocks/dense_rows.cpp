#include "optimized/cuda/blocks/dense_rows.h"

#include <algorithm>
#include <bit>

#include "optimized/cuda/blocks/elementwise.h"
#include "support/integers.h"

namespace kernvet::cuda {
namespace {

constexpr int kDenseScratchBytes = 2 * 4 * kWarp;

}  // namespace

std::optional<int> dense_variant(std::initializer_list<const Matrix*> rows,
                                 std::initializer_list<const Matrix*> statistics,
                                 bool has_residual) {
  const Matrix& x = **rows.begin();
  const auto is_like_x = [&](const Matrix* each) {
    return !*each || (each->dtype == x.dtype && each->is_plain());
  };
  if (x.columns.size % kRun != 0 || x.columns.size > kWidestDenseRow ||
      !std::ranges::all_of(rows, is_like_x) ||
      std::ranges::any_of(statistics, [](const Matrix* each) { return each->rows.splits > 0; }))
    return std::nullopt;
  return std::ranges::find(kDenseTypes, x.dtype) - kDenseTypes.begin() +
         (has_residual ? kDenseTypes.size() : 0);
}

Divisor dense_forward_team(const Matrix& x) {
  return Divisor::of(team_for(ceil_div(x.columns.size, kForwardRuns * kRun)));
}

Launch dense_forward_launch(const KernelId& kernel, const Matrix& x) {
  return {kernel, ceil_div(x.rows.size, kRowThreads / dense_forward_team(x).value), kRowThreads,
          kDenseScratchBytes};
}

Launch dense_backward_launch(const KernelId& kernel, const Matrix& x, Index parts) {
  const Word team = std::bit_ceil<Word>(ceil_div(x.columns.size, kBackwardRuns * kRun));
  return {kernel, parts, std::max<int>(team, kWarp), kDenseScratchBytes};
}

}  // namespace kernvet::cuda
