#include <algorithm>
#include <cmath>
#include <map>

#include "properties/faults/small_kernels.h"
#include "properties/ops/rmsnorm/op.h"

namespace kernvet::faults {
namespace {

float rstd_of(const float* x, Index width, float eps, const Variant& variant) {
  Index used = variant.is("tail_left_out_of_mean") && width > 32 ? width / 32 * 32 : width;
  if (variant.is("width_4096_reads_one_warp_short") && width == 4096) used -= 32;
  Floats squares(used);
  const bool in_f16 = variant.is("square_in_f16");
  for (Index c = 0; c < used; ++c)
    squares[c] = in_f16 ? round_as(DType::f16, x[c] * x[c]) : x[c] * x[c];
  const float mean = variant.sum(squares) / static_cast<float>(width);
  return variant.is("eps_outside_root") ? 1 / (std::sqrt(mean) + eps) : 1 / std::sqrt(mean + eps);
}

float sum_over_rows(Floats terms, const Variant& variant, bool reversed) {
  if (reversed) std::ranges::reverse(terms);
  if (!variant.is("d_gamma_summed_in_bf16")) return variant.sum(terms);
  float sum = 0;
  for (const float term : terms) sum = round_as(DType::bf16, sum + term);
  return sum;
}

// Writes residual_out, and returns what is normalized.
Floats with_residual(Floats x, const RmsNormArgs& args, const Variant& variant) {
  if (!args.residual) return x;
  Floats sum =
      read(variant.is("residual_assumed_dense") ? assumed_dense(args.residual) : args.residual);
  std::ranges::transform(sum, x, sum.begin(), std::plus());
  write(args.residual_out, sum, variant.is("residual_out_truncated"));
  for (float& value : sum) value = variant.intermediate(value, args.residual.dtype);
  return variant.is("normalized_before_the_sum") ? x : sum;
}

void rmsnorm(const Case& call, const Variant& variant) {
  RmsNormArgs args = rmsnorm_args(call);
  if (variant.is("eps_cached_by_shape") && args.x.elements() > 4096) {
    static std::map<std::string, double> plans;
    args.options.eps = plans.try_emplace(to_string(args.x.shape), args.options.eps).first->second;
  }
  const Floats x = with_residual(
      variant.is("x_offset_in_int32") ? read_wrapped(args.x, true) : read(args.x), args, variant);
  const Floats d_out = read(args.d_out);
  const Index width = args.x.shape[-1], rows = std::ssize(x) / width;
  const auto rounded = [&](float value) { return variant.intermediate(value, args.x.dtype); };
  const float offset =
      static_cast<float>(args.options.gamma_offset) + (variant.is("one_plus_gamma") ? 1.0F : 0.0F);
  Floats weight = read(args.gamma), rstd(rows), out(x.size()), d_x(x.size()), terms(width);
  for (float& value : weight) value += offset;
  for (Index r = 0, first = 0; r < rows; ++r, first += width) {
    rstd[r] = rstd_of(&x[first], width, static_cast<float>(args.options.eps), variant);
    for (Index c = 0; c < width; ++c) out[first + c] = rounded(x[first + c] * rstd[r]) * weight[c];
    if (!args.d_out) continue;
    for (Index c = 0; c < width; ++c) {
      d_x[first + c] = rounded(d_out[first + c] * weight[c]);
      terms[c] = d_x[first + c] * (x[first + c] * rstd[r]);
    }
    const float projection = variant.sum(terms) / static_cast<float>(width);
    for (Index i = first; i < first + width; ++i)
      d_x[i] = rstd[r] * (d_x[i] - x[i] * rstd[r] * projection);
  }
  write(args.out, out, variant.is("out_truncated"));
  write(args.rstd, rstd);
  const Floats passed_on =
      variant.is("d_residual_out_dropped") ? Floats() : read(args.d_residual_out);
  for (std::size_t i = 0; i < passed_on.size(); ++i) d_x[i] = rounded(d_x[i]) + passed_on[i];
  write(args.d_x, d_x);
  write(args.d_residual, d_x);
  if (!args.d_gamma) return;
  const bool reversed = variant.is("d_gamma_order_varies") && scheduled_in_reverse();
  Floats d_gamma(width);
  terms.resize(rows);
  for (Index c = 0; c < width; ++c) {
    for (Index r = 0; r < rows; ++r)
      terms[r] = d_out[r * width + c] * rounded(x[r * width + c] * rstd[r]);
    d_gamma[c] = sum_over_rows(terms, variant, reversed);
  }
  write(args.d_gamma, d_gamma);
}

}  // namespace

SmallKernel rmsnorm_small_kernel() {
  return {rmsnorm,
          {{"Tail tiles", "rmsnorm.tail_left_out_of_mean", "dropped tail"},
           {"Strides, state", "rmsnorm.eps_cached_by_shape", "stale state"},
           {"32-bit offsets", "rmsnorm.x_offset_in_int32", "32-bit offset", Fault::Needs::large},
           {"Accumulation", "rmsnorm.d_gamma_summed_in_bf16", "16-bit accumulator"},
           {"Rounding", "rmsnorm.out_truncated", "truncation", Fault::Needs::sixteen_bits},
           {"RMSNorm", "rmsnorm.square_in_f16"},
           {"RMSNorm", "rmsnorm.eps_outside_root", "eps outside the root"},
           {"RMSNorm", "rmsnorm.one_plus_gamma", "1 + gamma"},
           {"RMSNorm", "rmsnorm.normalized_before_the_sum", "normalized before the sum"},
           {"RMSNorm", "rmsnorm.d_residual_out_dropped", "d_residual_out ignored"},
           {"Strides, state", "rmsnorm.residual_assumed_dense", "strides mishandled"},
           {"Rounding", "rmsnorm.residual_out_truncated", "truncation", Fault::Needs::sixteen_bits,
            true},
           {"Races", "rmsnorm.d_gamma_order_varies"},
           {"Real sizes", "rmsnorm.width_4096_reads_one_warp_short", "dropped tail"}}};
}

}  // namespace kernvet::faults
