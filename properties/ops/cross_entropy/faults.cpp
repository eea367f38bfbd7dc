#include <algorithm>
#include <cmath>

#include "properties/faults/small_kernels.h"
#include "properties/ops/cross_entropy/op.h"

namespace kernvet::faults {
namespace {

float log_sum_exp(Floats z, const Variant& variant) {
  constexpr std::size_t kBlock = 4096;
  if (variant.is("vocabulary_tail_left_out") && z.size() > kBlock)
    z.resize(z.size() / kBlock * kBlock);
  const float largest = variant.is("no_maximum") ? 0 : std::ranges::max(z);
  if (variant.style != Style::tensor_core) {
    for (float& value : z) value = std::exp(value - largest);
    return largest + std::log(variant.sum(z));
  }
  // Online, one logit at a time.
  float running = variant.is("no_maximum") ? 0 : -INFINITY, sum = 0;
  for (const float value : z) {
    if (value == -INFINITY && !variant.is("nan_after_masked_start")) continue;
    const float raised = variant.is("no_maximum") ? 0 : std::max(running, value);
    sum = sum * std::exp(running - raised) + std::exp(value - raised);
    running = raised;
  }
  return running + std::log(sum);
}

void cross_entropy(const Case& call, const Variant& variant) {
  const CrossEntropyArgs args = cross_entropy_args(call);
  const Floats logits = read(args.logits), targets = read(args.target), d_out = read(args.d_out);
  const Index width = args.logits.shape[-1], rows = std::ssize(targets);
  const auto smoothing = static_cast<float>(args.options.label_smoothing),
             softcap = static_cast<float>(args.options.softcap),
             z_loss = static_cast<float>(args.options.z_loss),
             ignored = static_cast<float>(args.options.ignore_index);
  const Index counted =
      rows - (variant.is("mean_over_all_rows") ? 0 : std::ranges::count(targets, ignored));
  const float divisor = args.options.reduction == Reduction::mean
                            ? static_cast<float>(std::max<Index>(counted, 1))
                            : 1;
  const auto step = [&](float value) { return variant.step(value, args.logits.dtype); };
  const auto rounded = [&](float value) { return variant.intermediate(value, args.logits.dtype); };
  Floats lse(rows), loss(rows), d_logits(logits.size()), z(width), tanh(width);
  for (Index r = 0; r < rows; ++r) {
    const bool is_kept = targets[r] != ignored;
    if (!is_kept && !variant.is("ignored_rows_get_gradient")) continue;
    for (Index c = 0; c < width; ++c) {
      z[c] = logits[r * width + c];
      if (softcap > 0) tanh[c] = step(std::tanh(step(z[c] / softcap)));
      if (softcap > 0) z[c] = step(softcap * tanh[c]);
    }
    lse[r] = step(log_sum_exp(z, variant));
    const Index target = is_kept ? static_cast<Index>(targets[r]) : -1;
    if (is_kept) loss[r] = (1 - smoothing) * rounded(lse[r] - z[target]) + z_loss * lse[r] * lse[r];
    if (is_kept && smoothing > 0)
      loss[r] += smoothing * (lse[r] - variant.sum(z) / static_cast<float>(width));
    if (!args.d_out) continue;
    const float upstream = d_out[args.options.reduction == Reduction::none ? r : 0];
    const float boost = 1 + (variant.is("z_loss_gradient_halved") ? 1.0F : 2.0F) * z_loss * lse[r];
    for (Index c = 0; c < width; ++c) {
      float slope = std::exp(step(z[c] - lse[r])) * boost - smoothing / static_cast<float>(width) -
                    (c == target ? 1 - smoothing : 0);
      if (!variant.is("softcap_derivative_left_out")) slope *= 1 - tanh[c] * tanh[c];
      d_logits[r * width + c] = rounded(slope / divisor) * upstream;
    }
  }
  write(args.lse, lse);
  write(args.out,
        args.options.reduction == Reduction::none ? loss : Floats{variant.sum(loss) / divisor});
  write(args.d_logits, d_logits);
}

}  // namespace

SmallKernel cross_entropy_small_kernel() {
  return {cross_entropy,
          {{"Losses", "cross_entropy.mean_over_all_rows", "mean over all rows"},
           {"Losses", "cross_entropy.vocabulary_tail_left_out"},
           {"Losses", "cross_entropy.no_maximum"},
           {"Losses", "cross_entropy.nan_after_masked_start"},
           {"Losses", "cross_entropy.ignored_rows_get_gradient"},
           {"Losses", "cross_entropy.z_loss_gradient_halved"},
           {"Losses", "cross_entropy.softcap_derivative_left_out", "soft-cap derivative"}}};
}

}  // namespace kernvet::faults
