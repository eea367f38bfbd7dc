#include "properties/ops/common/norm_mistakes.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "reference/numerics/number_format.h"

namespace kernvet {
namespace ops::norm {
namespace {

// How a kernel arrives at a row's statistics.
struct Method {
  Index summed;        // the first so many elements
  double divisor;      // of the sum of squares
  double padding = 0;  // zeros that count as elements of the variance
  bool eps_outside = false;
};

Predictor predictor_of(const Case& call, bool centred, double gamma_offset, const Method& method) {
  return [=](std::string_view output, const Shape& position, double) -> Prediction {
    if (output != "out" && output != "rstd") return {};
    const auto row_of = [&](TensorView view) {
      for (int axis = 0; view.rank() > 1; ++axis) view = view.at(0, position[axis]);
      return reference::read_all(view);
    };
    std::vector<double> x = row_of(call["x"]);
    if (!centred && call.has("residual"))
      std::ranges::transform(x, row_of(call["residual"]), x.begin(), std::plus());
    const auto end = x.begin() + method.summed;
    const double mean = centred ? std::accumulate(x.begin(), end, 0.0) / std::ssize(x) : 0;
    double squares = method.padding * mean * mean;
    for (auto value = x.begin(); value != end; ++value)
      squares += (*value - mean) * (*value - mean);
    const double variance = squares / method.divisor, eps = call.options.real("eps");
    const double rstd =
        1 / (method.eps_outside ? std::sqrt(variance) + eps : std::sqrt(variance + eps));
    const auto kind = method.summed > 0 ? Prediction::Kind::value : Prediction::Kind::plain_value;
    if (!std::isfinite(rstd)) return {};
    if (output == "rstd") return {kind, rstd};
    const auto of_column = [&](const char* name, double absent) {
      const TensorView view = call[name];
      return view ? reference::read_element(view.dtype, view.address(Shape{position[-1]})) : absent;
    };
    return {kind, (x[position[-1]] - mean) * rstd * (of_column("gamma", 1) + gamma_offset) +
                      (centred ? of_column("beta", 0) : 0)};
  };
}

}  // namespace
}  // namespace ops::norm

std::vector<Mistake> norm_mistakes(const Case& call, bool centred, double gamma_offset) {
  const Index width = call["x"].shape[-1];
  const auto count = static_cast<double>(width);
  std::vector<Mistake> mistakes;
  const auto add = [&](const char* name, const std::string& what, const ops::norm::Method& method) {
    mistakes.push_back(
        predicted(name, what, ops::norm::predictor_of(call, centred, gamma_offset, method)));
  };
  add("eps outside the root", "eps is added after the square root, not under it",
      {width, count, 0, true});
  if (width > 1)
    add("unbiased variance", "the squares are divided by E - 1, not E", {width, count - 1});
  for (const TailRule& rule : tail_rules()) {
    if (rule.kept_of(width) < width)
      add(kDroppedTail, rule.describe("elements of a row"), {rule.kept_of(width), count});
  }
  Integers padded_widths{static_cast<Index>(std::bit_ceil<std::uint64_t>(width))};
  for (Index tile = 8; tile <= 1024; tile *= 2)
    padded_widths.push_back((width + tile - 1) / tile * tile);
  for (const Index each : padded_widths) {
    const auto padded = static_cast<double>(each);
    if (each == width) continue;
    const std::string what =
        fmt::format("the row is padded with zeros to {} elements, which count", each);
    add("padding in the statistics", what,
        centred ? ops::norm::Method{width, count, padded - count}
                : ops::norm::Method{width, padded});
  }
  return mistakes;
}

}  // namespace kernvet
