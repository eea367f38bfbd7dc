// The small linear and scaled_matmul.
#include <algorithm>
#include <map>

#include "properties/faults/attention_head.h"
#include "properties/ops/linear/op.h"
#include "properties/ops/scaled_matmul/op.h"
#include "support/error.h"

namespace kernvet::faults {
namespace {

Grid dequantized(const TensorView& view, const Scaling& scaling, const Variant& variant) {
  Grid grid(view.shape.without(-1).elements(), view.shape[-1]);
  grid.values = read(view);
  const Floats scales = read(scaling.scale);
  const bool inverted = variant.is("inverse_scales"),
             one_row = variant.is("first_row_scale_for_all");
  const Index whole = grid.width / scaling.block.columns * scaling.block.columns;
  const Index scaled = variant.is("partial_block_scale_skipped") && whole > 0 ? whole : grid.width;
  for (Index r = 0; scaling.scale && r < grid.rows; ++r) {
    for (Index c = 0; c < grid.width; ++c) {
      const Index block = std::min(c, scaled - 1) / scaling.block.columns;
      const float scale =
          scales[(one_row ? 0 : r / scaling.block.rows) * scaling.scale.shape[1] + block];
      grid[r][c] *= inverted ? 1 / scale : scale;
    }
  }
  return grid;
}

// a b
Floats product(const Grid& a, const Grid& b, const Variant& variant) {
  const bool short_sums = variant.is("summed_in_bf16");
  const Index depth = variant.is("k_tail_skipped") && a.width > 8 ? a.width / 8 * 8 : a.width;
  const Index chunk = variant.style == Style::tensor_core ? 16 : std::max<Index>(depth, 1);
  if (a.rows * a.width * b.width > Index{1} << 33)
    throw Unsupported("the small kernel is too slow for more than 2^33 products");
  Grid c(a.rows, b.width);
  Floats part(b.width);
  for (Index r = 0; r < a.rows; ++r) {
    for (Index first = 0; first < depth; first += chunk) {
      std::ranges::fill(part, 0);
      for (Index n = first; n < std::min(first + chunk, depth); ++n) {
        const Index k = variant.style == Style::split_keys ? depth - 1 - n : n;
        add_scaled(a[r][k], b[k], b.width, part.data());
      }
      add_scaled(1, part.data(), b.width, c[r]);
      for (Index j = 0; short_sums && j < b.width; ++j) c[r][j] = round_as(DType::bf16, c[r][j]);
    }
  }
  return c.values;
}

// The faults that only some sizes have.
void spoil_by_size(Grid& x, Grid& weight, const Variant& variant) {
  if (variant.is("long_sums_in_f16") && x.width > 8192) {
    for (Grid* grid : {&x, &weight}) {
      for (float& value : grid->values) value = round_as(DType::f16, value);
    }
  }
  if (variant.is("panels_past_2048_reused") && weight.width > 2048) {
    for (Index n = 2048; n < weight.rows; ++n)
      std::copy_n(weight[n - 2048], weight.width, weight[n]);
  }
  if (variant.is("aligned_path_loses_ragged_row") && weight.rows % 128 == 0 &&
      weight.width % 128 == 0 && x.rows > 64 && x.rows % 64 != 0) {
    std::fill_n(x[x.rows - 1], x.width, 0);
  }
}

}  // namespace

void linear(const Case& call, const Variant& variant) {
  LinearArgs args = linear_args(call);
  const LinearProblem problem = validate(args);
  if (variant.is("last_stride_assumed_1")) args.x.strides[-1] = 1;
  if (variant.is("base_rounded_down_to_16_bytes")) {
    args.weight.data =
        args.weight.address(0) - reinterpret_cast<std::uintptr_t>(args.weight.data) % 16;
  }
  if (variant.is("plan_cached_without_bias") && args.weight.elements() > 1024) {
    static std::map<std::string, bool> plans;
    const std::string shapes = to_string(args.x.shape) + to_string(args.weight.shape);
    if (!plans.try_emplace(shapes, static_cast<bool>(args.bias)).first->second) args.bias = {};
  }
  Grid x = dequantized(args.x, problem.x, variant),
       weight = dequantized(args.weight, problem.weight, variant);
  spoil_by_size(x, weight, variant);
  if (args.out) {
    Floats out = product(x, weight.transposed(), variant);
    const Floats bias = read(args.bias),
                 old = variant.is("out_read_at_beta_0") ? read(args.out) : Floats();
    for (std::size_t i = 0; i < out.size(); ++i) {
      // As PyTorch does for a strided x, unless the product alone would overflow.
      if (args.bias && variant.style == Style::split_keys && !args.x_scale &&
          std::abs(out[i]) < 6e4F) {
        out[i] = round_as(args.x.dtype, out[i]);
      }
      if (args.bias) out[i] += bias[i % bias.size()];
      if (!old.empty()) out[i] += 0 * old[i];
    }
    variant.is("out_offset_in_uint32") ? write_wrapped(args.out, out, false)
                                       : write(args.out, out, variant.is("out_truncated"));
  }
  if (!args.d_out) return;
  const Grid d_out = dequantized(args.d_out, problem.d_out, variant);
  Grid ones(1, x.rows);
  std::ranges::fill(ones.values, 1);
  write(args.d_x, product(d_out, weight, variant));
  write(args.d_weight, product(d_out.transposed(), x, variant));
  write(args.d_bias, product(ones, d_out, variant));
}

void scaled_matmul(const Case& call, const Variant& variant) {
  const ScaledMatmulArgs args = scaled_matmul_args(call);
  const ScaledMatmulProblem problem = validate(args);
  const bool as_fn = variant.is("fnuz_read_as_fn") && args.a.dtype == DType::e4m3fnuz;
  Floats out =
      product(dequantized(as_fn ? args.a.retyped(DType::e4m3) : args.a, problem.a, variant),
              dequantized(args.b, problem.b, variant).transposed(), variant);
  for (float& value : out) value *= static_cast<float>(args.options.alpha);
  write(args.out, out);
}

}  // namespace kernvet::faults
