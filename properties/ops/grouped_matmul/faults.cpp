#include <algorithm>

#include "properties/ops/common/faults/grid.h"
#include "properties/ops/grouped_matmul/op.h"

namespace kernvet::faults {
namespace {

Grid rows_between(const Grid& grid, Index first, Index end) {
  Grid part(end - first, grid.width);
  std::copy(grid[first], grid[end], part.values.begin());
  return part;
}

void grouped_matmul(const Case& call, const Variant& variant) {
  constexpr Index kRowsOfATile = 16, kMostGroups = 64, kMostRowsOfAGroup = 1024;
  const GroupedMatmulArgs args = grouped_matmul_args(call);
  const GroupedMatmulProblem problem = validate(args);
  const Grid x = dequantized(args.x, problem.x, variant),
             d_out = args.d_out ? dequantized(args.d_out, problem.d_out, variant) : Grid();
  const auto start = [&](Index g) {
    const Index row = group_start(args, g);
    return variant.is("tile_straddles_groups")
               ? std::min((row + kRowsOfATile - 1) / kRowsOfATile * kRowsOfATile, x.rows)
               : row;
  };
  for (Index g = 0; g < args.weight.shape[0]; ++g) {
    const Index first = start(g), end = start(g + 1),
                chosen = variant.is("group_past_64_wraps") ? g % kMostGroups : g;
    if (first == end && variant.is("empty_group_unwritten")) continue;
    const Grid weight =
        dequantized(args.weight.at(0, chosen),
                    problem.weight(variant.is("first_groups_scale_for_all") ? 0 : chosen), variant);
    Grid own_x = rows_between(x, first, end);
    if (variant.is("rows_past_capacity_dropped") && own_x.rows > kMostRowsOfAGroup)
      std::fill(own_x[kMostRowsOfAGroup], own_x[own_x.rows], 0.0F);
    write(args.out.slice(0, first, end - first), product(own_x, weight.transposed(), variant));
    if (!args.d_out) continue;
    const Grid own_d_out = rows_between(d_out, first, end);
    write(args.d_x.slice(0, first, end - first), product(own_d_out, weight, variant));
    write(args.d_weight.at(0, g), product(own_d_out.transposed(), own_x, variant));
  }
}

}  // namespace

SmallKernel grouped_matmul_small_kernel() {
  return {grouped_matmul,
          {{"Expert groups", "grouped_matmul.tile_straddles_groups", "tile straddles groups"},
           {"Expert groups", "grouped_matmul.empty_group_unwritten", "output not overwritten"},
           {"Expert groups", "grouped_matmul.group_past_64_wraps"},
           {"Expert groups", "grouped_matmul.rows_past_capacity_dropped"},
           {"FP8 scales", "grouped_matmul.first_groups_scale_for_all", "first group's scale"}}};
}

}  // namespace kernvet::faults
