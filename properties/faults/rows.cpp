// The small rmsnorm, swiglu and rope.
#include <algorithm>
#include <cmath>

#include <map>
#include "properties/faults/small_kernels.h"
#include "properties/ops/rmsnorm/op.h"
#include "properties/ops/rope/op.h"
#include "properties/ops/swiglu/op.h"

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

float sigmoid(float x, const Variant& variant) {
  if (variant.is("exp_overflows")) return std::exp(x) / (1 + std::exp(x));
  if (variant.is("sigmoid_clamped_at_18")) x = std::clamp(x, -18.0F, 18.0F);
  if (variant.is("linear_exp") && std::abs(x) < 80) {  // Schraudolph's, up to 6% off
    const float power = -x * 1.442695F, whole = std::floor(power);
    return 1 / (1 + std::ldexp(1 + power - whole, static_cast<int>(whole)));
  }
  return 1 / (1 + (variant.style == Style::tensor_core ? std::exp2(-x * 1.442695F) : std::exp(-x)));
}

struct Angles {
  Floats cos, sin;
};

Angles angles_of(const RopeProblem& problem, Index b, Index t, const Variant& variant) {
  const RopeArgs& args = problem.args;
  const Index position = problem.position(variant.is("one_table_for_the_batch") ? 0 : b, t);
  Angles angles{read(args.cos.at(0, position)), read(args.sin.at(0, position))};
  const auto size = static_cast<float>(
      variant.is("frequencies_over_whole_head") ? problem.head_dim : 2 * problem.pairs);
  for (Index i = 0; !args.cos && i < problem.pairs; ++i) {
    const float frequency =
        1 / std::pow(static_cast<float>(args.options.theta), static_cast<float>(2 * i) / size);
    const auto place = static_cast<float>(position);
    const float angle =
        (variant.is("position_in_bf16") ? round_as(DType::bf16, place) : place) * frequency;
    angles.cos.push_back(std::cos(angle));
    angles.sin.push_back(std::sin(angle));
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

}  // namespace

void rmsnorm(const Case& call, const Variant& variant) {
  RmsNormArgs args = rmsnorm_args(call);
  if (variant.is("eps_cached_by_shape") && args.x.elements() > 4096) {
    static std::map<std::string, double> plans;
    args.options.eps = plans.try_emplace(to_string(args.x.shape), args.options.eps).first->second;
  }
  const Floats x = variant.is("x_offset_in_int32") ? read_wrapped(args.x, true) : read(args.x);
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
  write(args.d_x, d_x);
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

void swiglu(const Case& call, const Variant& variant) {
  const SwiGluArgs args = swiglu_args(call);
  const Floats gate = read(args.gate), up = read(args.up), d_out = read(args.d_out);
  Floats out(gate.size()), d_gate = out, d_up = out;
  for (std::size_t i = 0; i < gate.size(); ++i) {
    const float s = sigmoid(gate[i], variant),
                silu = variant.intermediate(gate[i] * s, args.gate.dtype);
    out[i] = silu * up[i];
    if (!args.d_out) continue;
    d_up[i] = silu * d_out[i];
    d_gate[i] =
        variant.intermediate(d_out[i] * up[i], args.gate.dtype) * (s * (1 + gate[i] * (1 - s)));
  }
  if (variant.is("columns_past_8192_unwritten") && args.out.shape[-1] > 8192) {
    const Tensor whole = Tensor::zeros(args.out.dtype, args.out.shape);
    write(whole, out);
    return copy_elements(whole.slice(-1, 0, 8192), args.out.slice(-1, 0, 8192));
  }
  write(args.out, out, variant.is("out_truncated"));
  write(args.d_gate, d_gate);
  write(args.d_up, d_up);
  const Index width = args.out.shape[-1];
  if (variant.is("last_vector_overruns") && !out.empty()) {
    const TensorView last_row{args.out.address(args.out.shape.position_of(std::ssize(out) - width)),
                              args.out.dtype,
                              {width},
                              {args.out.strides[-1]}};
    write(last_row.slice(0, width, -width & 7), Floats(8));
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

}  // namespace kernvet::faults
