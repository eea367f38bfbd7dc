#include "optimized/cuda/blocks/dense_rows.h"

#include <algorithm>
#include <bit>

#include "optimized/cuda/blocks/elementwise.h"
#include "support/integers.h"

namespace kernvet::cuda {
namespace {

constexpr int kDenseScratchBytes = 2 * 4 * kWarp;

}  // namespace

std::optional<int> dense_type(std::initializer_list<const Matrix*> rows) {
  const Matrix& x = **rows.begin();
  const auto is_like_x = [&](const Matrix* each) {
    return !*each || (each->dtype == x.dtype && each->is_plain());
  };
  if (x.columns.size % kRun != 0 || !std::ranges::all_of(rows, is_like_x)) return std::nullopt;
  return std::ranges::find(kDenseTypes, x.dtype) - kDenseTypes.begin();
}

std::optional<Pieces> pieces_of(const Matrix& matrix, int width) {
  if (matrix.rows.size == 0 || matrix.columns.size == 0) return std::nullopt;
  width = std::min({width, matrix.columns.size, kWidestDenseRow});
  const Index across = ceil_div(matrix.columns.size, width);
  if (matrix.rows.size * across >= Index{1} << 30) return std::nullopt;
  return Pieces{width, Divisor::of(across),
                Divisor::of(team_for(ceil_div(width, kForwardRuns * kRun)))};
}

Launch launch_over(const Matrix& matrix, const Pieces& pieces, const KernelId& kernel) {
  const Index teams = Index{matrix.rows.size} * pieces.across.value;
  return {kernel, ceil_div(teams, kRowThreads / pieces.team.value), kRowThreads,
          kDenseScratchBytes};
}

std::optional<int> dense_variant(std::initializer_list<const Matrix*> rows,
                                 std::initializer_list<const Matrix*> statistics,
                                 bool has_residual) {
  const std::optional<int> type = dense_type(rows);
  if (!type || (*rows.begin())->columns.size > kWidestDenseRow ||
      std::ranges::any_of(statistics, [](const Matrix* each) { return each->rows.splits > 0; }))
    return std::nullopt;
  return variant_of(*type, has_residual ? 1 : 0);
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
