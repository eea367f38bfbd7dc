#include <cmath>

#include "properties/faults/small_kernels.h"
#include "properties/ops/layernorm/op.h"

namespace kernvet::faults {
namespace {

struct Moments {
  float mean, rstd;
};

Moments moments_of(Floats row, float eps, const Variant& variant) {
  const auto width = static_cast<float>(row.size());
  const float mean = variant.sum(row) / width;
  const bool one_pass = variant.is("variance_from_raw_squares");
  for (float& value : row) value = one_pass ? value * value : (value - mean) * (value - mean);
  float variance =
      variant.sum(row) / (variant.is("unbiased_variance") && width > 1 ? width - 1 : width);
  if (one_pass) variance = std::max(variance - mean * mean, 0.0F);
  return {mean, 1 / std::sqrt(variance + eps)};
}

float summed_in_bf16(const Floats& terms) {
  float sum = 0;
  for (const float term : terms) sum = round_as(DType::bf16, sum + term);
  return sum;
}

void layernorm(const Case& call, const Variant& variant) {
  const LayerNormArgs args = layernorm_args(call);
  const Floats x = read(args.x), d_out = read(args.d_out), beta = read(args.beta);
  const Index width = args.x.shape[-1], rows = std::ssize(x) / width;
  Floats gamma = args.gamma ? read(args.gamma) : Floats(width, 1);
  for (float& value : gamma) value += args.gamma && variant.is("one_plus_gamma") ? 1 : 0;
  const auto rounded = [&](float value) { return variant.intermediate(value, args.x.dtype); };
  Floats mean(rows), rstd(rows), normed(x.size()), out = normed, d_x = normed, d_normed(width),
                                                   terms(width);
  for (Index r = 0, first = 0; r < rows; ++r, first += width) {
    const Moments moments =
        moments_of({&x[first], &x[first] + width}, static_cast<float>(args.options.eps), variant);
    mean[r] = moments.mean;
    rstd[r] = moments.rstd;
    for (Index c = 0, i = first; c < width; ++c, ++i) {
      out[i] = normed[i] = (x[i] - mean[r]) * rstd[r];
      if (args.gamma) out[i] = rounded(out[i]) * gamma[c];
      if (args.beta) out[i] = rounded(out[i]) + beta[c];
      if (!args.d_out) continue;
      d_normed[c] = rounded(d_out[i] * gamma[c]);
      terms[c] = d_normed[c] * normed[i];
    }
    const float projection = variant.sum(terms) / static_cast<float>(width);
    const float shift = variant.is("backward_holds_mean_constant")
                            ? 0
                            : variant.sum(d_normed) / static_cast<float>(width);
    for (Index c = 0; c < width; ++c)
      d_x[first + c] = rstd[r] * (d_normed[c] - shift - normed[first + c] * projection);
  }
  write(args.out, out);
  write(args.mean, mean);
  write(args.rstd, rstd);
  if (!args.d_out) return;

  Floats d_gamma(width), d_beta(width), of_gamma(rows), of_beta(rows);
  for (Index c = 0; c < width; ++c) {
    for (Index r = 0; r < rows; ++r) {
      of_beta[r] = d_out[r * width + c];
      of_gamma[r] = of_beta[r] * rounded(normed[r * width + c]);
    }
    d_gamma[c] = variant.sum(of_gamma);
    d_beta[c] =
        variant.is("d_beta_summed_in_bf16") ? summed_in_bf16(of_beta) : variant.sum(of_beta);
  }
  write(args.d_x, d_x);
  write(args.d_gamma, d_gamma);
  write(args.d_beta, d_beta);
}

}  // namespace

SmallKernel layernorm_small_kernel() {
  return {layernorm,
          {{"LayerNorm", "layernorm.variance_from_raw_squares"},
           {"LayerNorm", "layernorm.unbiased_variance", "unbiased variance"},
           {"LayerNorm", "layernorm.backward_holds_mean_constant"},
           {"LayerNorm", "layernorm.one_plus_gamma", "1 + gamma"},
           {"Accumulation", "layernorm.d_beta_summed_in_bf16", "16-bit accumulator"}}};
}

}  // namespace kernvet::faults
