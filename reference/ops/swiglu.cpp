// g = min(gate, limit)       factor = clamp(up, ±limit) + up_offset       out = activation(g) ·
// factor
#include "reference/ops/swiglu.h"

#include <cmath>
#include <numbers>

#include "reference/bounds/bounded.h"
#include "reference/numerics/number_format.h"

namespace kernvet::reference {
namespace glu {
namespace {

// The terms of each slope but the last cancel somewhere below zero.
struct Activated {
  Bounded value, slope;
};

// g · sigmoid(alpha · g)
Activated silu(const Bounded& g, double alpha) {
  const Sigmoid s = sigmoid(alpha == 1 ? g : g * alpha);
  const Bounded value = g * s.value, bend = value * s.complement;
  return {value, s.value + (alpha == 1 ? bend : bend * alpha)};
}

// g · Φ(g)
Activated gelu(const Bounded& g) {
  const Normal at_g = normal(g);
  return {g * at_g.cumulative, at_g.cumulative + g * at_g.density};
}

// g · (1 + tanh w) / 2, where w = √(2/π) · (g + 0.044715 g³)
Activated gelu_tanh(const Bounded& g) {
  constexpr double kCubic = 0.044715,
                   kTwiceRoot = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Bounded square = g * g;
  const Sigmoid s = sigmoid_from_tanh((g + square * g * kCubic) * kTwiceRoot);
  const Bounded value = g * s.value;
  return {value, s.value + value * s.complement * ((square * (3 * kCubic) + 1) * kTwiceRoot)};
}

// max(g, 0)²
Activated relu2(Bounded g) {
  g.value = (g.value < 0).select(0, g.value);
  return {g * g, g * 2};
}

Activated activated(const Bounded& g, const SwiGluOptions& options) {
  switch (options.activation) {
    case Activation::silu: return silu(g, options.alpha);
    case Activation::gelu: return gelu(g);
    case Activation::gelu_tanh: return gelu_tanh(g);
    default: return relu2(g);
  }
}

// A kernel may hold the offset in the operand type, as PyTorch does.
Bounded with_offset(const Bounded& up, double offset) {
  if (offset == 0) return up;
  Bounded sum = up + offset;
  sum.absolute += std::abs(round_to(up.precision->intermediate, offset) - offset);
  return may_round(sum);
}

// An input whose `size`, which is its value or its magnitude, is held to the limit.
class Clamp {
 public:
  Clamp(Matrix size, DType type, double limit)
      : size_(std::move(size)), limit_(limit), rounded_(round_to(type, limit)) {}

  // A kernel may hold the limit in the input's type.
  Bounded of(const Matrix& input, const Precision& precision) const {
    if (limit_ == 0) return given(input, precision);
    Bounded result = given((size_ > limit_).select(input.sign() * limit_, input), precision);
    result.absolute =
        (size_ >= std::min(limit_, rounded_)).cast<double>() * std::abs(rounded_ - limit_);
    return result;
  }

  // Every element at the limit gives the same value, which then rounds alike.
  Bounded shared(const Bounded& result) const {
    return limit_ == 0 ? result : with_shared_rounding(result, (size_ >= limit_).cast<double>());
  }

  // Nothing flows past the limit. Exactly at it, either answer is right.
  Expected gradient(const Bounded& unclamped) const {
    Expected result = expect(unclamped);
    if (limit_ == 0) return result;
    result.alternative = Tensor::dense_copy(result.value);
    for (Index i = 0; i < size_.size(); ++i) {
      const bool is_at_limit = size_(i) == limit_ || size_(i) == rounded_;
      if (is_at_limit || size_(i) > limit_) result.alternative.as<double>()[i] = 0;
      if (!is_at_limit && size_(i) > limit_)
        result.value.as<double>()[i] = result.drift.as<double>()[i] = 0;
    }
    return result;
  }

 private:
  Matrix size_;
  double limit_, rounded_;
};

}  // namespace
}  // namespace glu

std::vector<Sheet> swiglu_sheets(const SwiGluArgs& args, const Precision& precision) {
  validate(args);
  const auto activate = [=](const Indices& rows, const Indices& columns) {
    const SwiGluOptions& options = args.options;
    const Matrix gate = load(args.gate, rows, columns), up = load(args.up, rows, columns);
    const glu::Clamp from_above(gate, args.gate.dtype, options.limit);
    const glu::Clamp both_ways(up.abs(), args.up.dtype, options.limit);
    const glu::Activated g = glu::activated(from_above.of(gate, precision), options);
    const Bounded activation = from_above.shared(may_round(g.value));
    const Bounded factor =
        both_ways.shared(glu::with_offset(both_ways.of(up, precision), options.up_offset));

    Expectations result{{"out", expect(activation * factor)}};
    if (!args.d_out) return result;

    const Bounded d_out = given(load(args.d_out, rows, columns), precision);
    result["d_gate"] = from_above.gradient(may_round(d_out * factor) * g.slope);
    result["d_up"] = both_ways.gradient(d_out * activation);
    return result;
  };
  const Shape& shape = args.gate.shape;
  return {{.outputs = {{"out", shape}, {"d_gate", shape}, {"d_up", shape}},
           .rows = shape.without(-1).elements(),
           .columns = shape[-1],
           .expect = activate}};
}

Expectations swiglu(const SwiGluArgs& args, const Precision& precision) {
  return assembled(swiglu_sheets(args, precision));
}

}  // namespace kernvet::reference
