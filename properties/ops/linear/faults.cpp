#include <algorithm>
#include <map>

#include "properties/ops/common/faults/grid.h"
#include "properties/ops/linear/op.h"

namespace kernvet::faults {
namespace {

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

}  // namespace

SmallKernel linear_small_kernel() {
  return {linear,
          {{"Tail tiles", "linear.k_tail_skipped", "dropped tail"},
           {"Strides, state", "linear.last_stride_assumed_1", "strides mishandled"},
           {"Strides, state", "linear.base_rounded_down_to_16_bytes", "strides mishandled"},
           {"Strides, state", "linear.plan_cached_without_bias", "stale state"},
           {"32-bit offsets", "linear.out_offset_in_uint32", "32-bit offset", Fault::Needs::large},
           {"Dirty memory", "linear.out_read_at_beta_0", "output not overwritten"},
           {"Accumulation", "linear.summed_in_bf16", "16-bit accumulator"},
           {"Rounding", "linear.out_truncated", "truncation", Fault::Needs::sixteen_bits},
           {"Rounding", "linear.long_sums_in_f16", "", Fault::Needs::f32},
           {"FP8 scales", "linear.first_row_scale_for_all"},
           {"Real sizes", "linear.panels_past_2048_reused"},
           {"Fast paths", "linear.aligned_path_loses_ragged_row"}}};
}

}  // namespace kernvet::faults
