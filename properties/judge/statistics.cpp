#include "properties/judge/statistics.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include <numeric>
#include <vector>

#include "reference/bounds/precision.h"
#include "reference/numerics/number_format.h"

namespace kernvet {
namespace {

constexpr Index kLeastSamples = 200;
constexpr Index kMostSamples = 4096;  // the standard error is then near 0.01 ulp
constexpr Index kLeastGroups = 8;
// Halfway between rounding to nearest and truncating.
constexpr double kLeastBias = 0.25;
// An intermediate that ties, as a sum of two 16-bit values does, is off by half an ulp. When half
// of them tie, the mean square is 1.5 times that of a uniform error.
constexpr double kMostSpread = 1.5;

// A weighted mean, with a standard error from how the groups' means scatter.
class GroupedMean {
 public:
  GroupedMean(Index rows, Index columns) : rows_(rows), columns_(columns) {}

  void add(Index row, Index column, double value, double weight) {
    for (Sum* sum : {&all_, &rows_[row], &columns_[column]}) {
      sum->values += weight * value;
      sum->weights += weight;
    }
  }
  double mean() const { return all_.weights > 0 ? all_.values / all_.weights : 0; }
  double error() const { return std::max(error_over(rows_), error_over(columns_)); }
  Index rows() const { return effective_count(rows_); }
  Index columns() const { return effective_count(columns_); }

 private:
  struct Sum {
    double values = 0, weights = 0;
  };

  Index effective_count(const std::vector<Sum>& groups) const {
    double squares = 0;
    for (const Sum& group : groups) squares += group.weights * group.weights;
    return squares > 0 ? std::lround(all_.weights * all_.weights / squares) : 0;
  }
  double error_over(const std::vector<Sum>& groups) const {
    double squares = 0;
    for (const Sum& group : groups) squares += std::pow(group.values - mean() * group.weights, 2);
    const auto count = static_cast<double>(effective_count(groups));
    return count > 1 ? std::sqrt(squares * count / (count - 1)) / all_.weights : 0;
  }

  Sum all_;
  std::vector<Sum> rows_, columns_;
};

// A set of the magnitudes of f32 values, for a known number of insertions.
class SeenValues {
 public:
  explicit SeenValues(std::size_t most) : slots_(std::bit_ceil(2 * most + 2)) {}

  bool insert(double value) {
    const auto key = std::bit_cast<std::uint32_t>(static_cast<float>(std::abs(value))) + 1;
    std::size_t at = key * std::uint64_t{0x9E3779B97F4A7C15} >> 32;
    while (slots_[at &= slots_.size() - 1] != 0) {
      if (slots_[at++] == key) return false;
    }
    slots_[at] = key;
    return true;
  }

 private:
  std::vector<std::uint32_t> slots_;
};

}  // namespace

bool ErrorStatistics::enough() const {
  return samples >= kLeastSamples && std::min(rows, columns) >= kLeastGroups;
}

bool ErrorStatistics::biased() const {
  return enough() && std::abs(bias) > kLeastBias + drift + reference::kDeviations * bias_error;
}

bool ErrorStatistics::too_spread() const {
  return enough() && spread > kMostSpread + reference::kDeviations * spread_error;
}

ErrorStatistics statistics_of(const TensorView& got, const reference::Expected& expected,
                              const reference::Expected* systematic) {
  if (got.elements() == 0 || got.rank() == 0) return {};
  const Tensor dense = Tensor::dense_copy(got);
  const Index count = got.elements();
  const bool is_thin = std::min(got.shape[-1], count / got.shape[-1]) < kLeastGroups;
  const Index width = is_thin && expected.is_measured ? 4 * kLeastGroups : got.shape[-1];
  Index step = count / kMostSamples + 1;
  while (std::gcd(step, width) != 1) ++step;  // so that it meets every column
  const double largest = reference::largest_value(got.dtype),
               least = 1024 * reference::smallest_step(got.dtype);
  GroupedMean bias((count + width - 1) / width, width), spread = bias;
  SeenValues seen(count / step + 1);
  ErrorStatistics result;
  double weights = 0, unavoidable = 0;
  for (Index i = 0; i < count; i += step) {
    const double value = reference::read_element(got.dtype, dense.address(i));
    const double exact = expected.value.as<double>()[i], drift = expected.drift.as<double>()[i];
    const bool ordinary =
        std::abs(exact) >= std::max(least, reference::kFlushedBelow) && std::abs(exact) < largest;
    const bool has_two_answers =
        expected.alternative && expected.alternative.as<double>()[i] != exact;
    if (!ordinary || has_two_answers || !std::isfinite(value + drift) || !seen.insert(exact))
      continue;
    const double ulp = reference::spacing_at(got.dtype, exact);
    const double error = (exact < 0 ? exact - value : value - exact) / ulp;
    const double lined_up =
        systematic == nullptr
            ? 0
            : (systematic->drift.as<double>()[i] +
               reference::kDeviations * std::sqrt(systematic->variance.as<double>()[i])) /
                  ulp;
    const double variance =
        (expected.variance.as<double>()[i] + drift * drift / 3) / (ulp * ulp) + 1.0 / 12;
    bias.add(i / width, i % width, error, 1 / variance);
    // Exact values need not lie evenly between codes: v / 0.998 rounds back to v every time.
    const double nearest =
        (std::abs(reference::round_to(got.dtype, exact)) - std::abs(exact)) / ulp;
    spread.add(i / width, i % width,
               error * error / (variance + lined_up * lined_up + nearest * nearest), 1);
    unavoidable += nearest / variance;
    result.drift += lined_up / variance;
    weights += 1 / variance;
    ++result.samples;
  }
  if (result.samples == 0) return result;
  return {result.samples, bias.rows(),   bias.columns(),
          bias.mean(),    bias.error(),  (result.drift + std::abs(unavoidable)) / weights,
          spread.mean(),  spread.error()};
}

bool looks_random(const TensorView& tensor) {
  const Index enough = std::min<Index>(64, tensor.elements() / 2 + 1);
  SeenValues seen(enough);
  Index different = 0;
  for (Index i = 0, count = tensor.elements(); i < count && different < enough; ++i) {
    const std::byte* element = tensor.address(tensor.shape.position_of(i));
    different += seen.insert(reference::read_element(tensor.dtype, element)) ? 1 : 0;
  }
  return different >= enough;
}

}  // namespace kernvet
