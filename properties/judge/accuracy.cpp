#include "properties/judge/accuracy.h"

#include <algorithm>
#include <cmath>

#include "reference/numerics/number_format.h"

namespace kernvet {

double relative_rms(const std::vector<double>& got, const std::vector<double>& exact) {
  double errors = 0, squares = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (!std::isfinite(got[i] - exact[i])) continue;
    errors += (got[i] - exact[i]) * (got[i] - exact[i]);
    squares += exact[i] * exact[i];
  }
  return squares > 0 ? std::sqrt(errors / squares) : 0;
}

std::vector<Accuracy> accuracy_of(const Case& call, const reference::Expectations& expectations) {
  std::vector<Accuracy> outputs;
  for (const std::string_view name : call.stored_outputs()) {
    const DType dtype = call[name].dtype;
    if (!is_float(dtype)) continue;
    const std::vector<double> got = reference::read_all(call[name]);
    const std::vector<double> exact = reference::read_all(expectations.find(name)->second.value);
    double squares = 0, count = 0;
    for (std::size_t i = 0; i < got.size(); ++i) {
      if (!std::isfinite(got[i] - exact[i])) continue;
      squares += exact[i] * exact[i];
      ++count;
    }
    if (squares == 0) continue;
    Accuracy& own = outputs.emplace_back(
        Accuracy{.output = std::string(name), .dtype = dtype, .rms = relative_rms(got, exact)});
    const double typical = std::sqrt(squares / count);
    for (std::size_t i = 0; i < got.size(); ++i) {
      if (!std::isfinite(got[i] - exact[i])) continue;
      const double ulps =
          (got[i] - exact[i]) / reference::spacing_at(dtype, std::max(std::abs(exact[i]), typical));
      own.largest_ulps = std::max(own.largest_ulps, std::abs(ulps));
      own.bias += (exact[i] < 0 ? -ulps : ulps) / count;
    }
  }
  return outputs;
}

}  // namespace kernvet
