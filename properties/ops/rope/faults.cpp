#include <cmath>

#include "properties/faults/small_kernels.h"
#include "properties/ops/rope/op.h"

namespace kernvet::faults {
namespace {

struct Angles {
  Floats cos, sin;
};

Angles angles_of(const RopeProblem& problem, Index b, Index t, const Variant& variant) {
  const RopeArgs& args = problem.args;
  const Index position = problem.position(variant.is("one_table_for_the_batch") ? 0 : b, t);
  Angles angles{read(args.cos.at(0, position)), read(args.sin.at(0, position))};
  const auto size = static_cast<float>(
      variant.is("frequencies_over_whole_head") ? problem.head_dim : 2 * problem.pairs);
  const Floats listed = variant.is("inv_freq_ignored") ? Floats() : read(args.inv_freq);
  const auto gain = static_cast<float>(args.options.mscale);
  for (Index i = 0; !args.cos && i < problem.pairs; ++i) {
    const float frequency =
        !listed.empty()
            ? round_as(variant.is("inv_freq_in_bf16") ? DType::bf16 : DType::f32, listed[i])
            : 1 / std::pow(static_cast<float>(args.options.theta),
                           static_cast<float>(2 * i) / size);
    const auto place = static_cast<float>(position);
    const float angle =
        (variant.is("position_in_bf16") ? round_as(DType::bf16, place) : place) * frequency;
    angles.cos.push_back(std::cos(angle) * gain);
    angles.sin.push_back(std::sin(angle) * (variant.is("mscale_on_cos_alone") ? 1 : gain));
  }
  return angles;
}

void rotate(const RopeProblem& problem, const TensorView& from, const TensorView& to,
            float direction, const Variant& variant) {
  const RopeOptions& options = problem.args.options;
  const bool interleaved = options.interleaved != variant.is("other_pairing");
  const auto rounded = [&](float value) { return variant.intermediate(value, from.dtype); };
  for (Index b = 0; b < problem.batch; ++b) {
    for (Index t = 0; t < problem.tokens; ++t) {
      const Angles angles = angles_of(problem, b, t, variant);
      Floats x = read(as_bhsd(from, options.layout).at(0, b).at(1, t));  // [heads][D]
      for (float* row = x.data(); row != x.data() + x.size(); row += problem.head_dim) {
        for (Index i = 0; i < problem.pairs; ++i) {
          float& first = row[interleaved ? 2 * i : i];
          float& second = row[interleaved ? 2 * i + 1 : i + problem.pairs];
          const float cos = rounded(angles.cos[i]), sin = direction * rounded(angles.sin[i]),
                      a = first;
          first = rounded(a * cos) - rounded(second * sin);
          second = rounded(a * sin) + rounded(second * cos);
        }
      }
      write(as_bhsd(to, options.layout).at(0, b).at(1, t), x);
    }
  }
}

void rope(const Case& call, const Variant& variant) {
  const RopeArgs args = rope_args(call);
  const RopeProblem problem = validate(args);
  if (args.out) rotate(problem, args.x, args.out, 1, variant);
  if (args.d_x)
    rotate(problem, args.d_out, args.d_x, variant.is("backward_rotates_forward") ? 1 : -1, variant);
  if (variant.is("rotates_its_input_too")) rotate(problem, args.x, args.x, 1, variant);
}

}  // namespace

SmallKernel rope_small_kernel() {
  return {rope,
          {{"Dirty memory", "rope.rotates_its_input_too"},
           {"RoPE", "rope.position_in_bf16", "16-bit positions"},
           {"RoPE", "rope.other_pairing", "RoPE pairing"},
           {"RoPE", "rope.one_table_for_the_batch", "one table for the batch"},
           {"RoPE", "rope.frequencies_over_whole_head", "frequencies over the whole head"},
           {"RoPE", "rope.inv_freq_ignored", "inv_freq ignored"},
           {"RoPE", "rope.inv_freq_in_bf16", "16-bit frequencies"},
           {"RoPE", "rope.mscale_on_cos_alone"},
           {"RoPE", "rope.backward_rotates_forward"}}};
}

}  // namespace kernvet::faults
