// Mistakes of rounding, which no other case's right answer reproduces.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "properties/diagnosis/examination.h"
#include "properties/judge/statistics.h"
#include "reference/bounds/terms.h"
#include "reference/numerics/number_format.h"

namespace kernvet {
namespace {

using reference::Expected;
using reference::Terms;

// Every element could be the truncation of a sound result, and together they are half an ulp short.
bool is_truncated(const TensorView& got, const Expected& expected) {
  if (expected.exact || size_of(got.dtype) != 2) return false;
  const std::vector<double> values = reference::read_all(got);
  const Tensor unrounded = allowance_of(expected, DType::f32);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double exact = expected.value.as<double>()[i], slack = unrounded.as<double>()[i];
    if (!(std::abs(exact) + slack < reference::largest_value(got.dtype))) continue;
    if (!(values[i] >= reference::truncate_to(got.dtype, exact - slack) &&
          values[i] <= reference::truncate_to(got.dtype, exact + slack))) {
      return false;
    }
  }
  const ErrorStatistics statistics = statistics_of(got, expected);
  const double distance = std::abs(statistics.bias + 0.5);
  return statistics.samples >= 24 && statistics.bias < -4 * statistics.bias_error &&
         distance < std::min(0.05 + 3 * statistics.bias_error, 0.2);
}

struct Accumulator {
  DType dtype;
  Index chunk;        // terms summed exactly between roundings
  bool rounds_chunk;  // before it is added
  std::size_t factor;

  double sum(const Terms& terms) const {
    const std::vector<double>& factors = terms.factors[std::min(factor, terms.factors.size() - 1)];
    const Index count = std::ssize(terms.values),
                segment = terms.segment > 0 ? terms.segment : count;
    double total = 0;
    for (Index first = 0, end = 0; first < count; first = end) {
      end = std::min({first + chunk, (first / segment + 1) * segment, count});
      const double scale = factors[std::min<std::size_t>(end, factors.size()) - 1];
      double part = scale * std::accumulate(&terms.values[first], &terms.values[end - 1] + 1, 0.0);
      if (rounds_chunk) part = reference::round_to(dtype, part);
      total = reference::round_to(dtype, scale * total + part) / scale;
    }
    return total + terms.addend;
  }
};

// The share of the squared error that this way of summing leaves unexplained. It is 1 unless the
// sum is rounded several times, and comes nearer in several elements: among some hundred ways of
// summing, one will always come near a single wrong value.
double unexplained_by(const Accumulator& accumulator, const std::vector<Specimen>& specimens,
                      const std::vector<Terms>& terms, DType stored) {
  constexpr Index kLeastTerms = 8, kLeastImproved = 6;
  double before = 0, after = 0;
  Index improved = 0;
  for (std::size_t n = 0; n < terms.size(); ++n) {
    const Specimen& each = specimens[n];
    const std::vector<double>& values = terms[n].values;
    const double simulated = reference::round_to(stored, accumulator.sum(terms[n]));
    const double error = std::abs(each.got - each.exact), left = std::abs(each.got - simulated);
    before += std::pow(error / each.allowed, 2);
    after += std::pow(left / each.allowed, 2);
    const Index count = std::ssize(values), chunk = accumulator.chunk;
    const bool runs = count > (terms[n].segment > 0 ? std::min(chunk, terms[n].segment) : chunk) &&
                      count - std::count(values.begin(), values.end(), 0.0) >= kLeastTerms;
    improved +=
        runs && left < error / 2 && error > reference::spacing_at(stored, each.exact) ? 1 : 0;
  }
  return improved >= kLeastImproved && after < before ? after / before : 1;
}

std::vector<Cause> short_accumulator(const Case& call, const Evidence& evidence) {
  if (!call.op->terms || evidence.piece.expected.exact) return {};
  const std::string& output = evidence.piece.output;
  const std::vector<Specimen> specimens = specimens_of(evidence, call[output].shape);
  std::vector<Shape> positions;
  positions.reserve(specimens.size());
  for (const Specimen& each : specimens) positions.push_back(each.position);
  const std::vector<Terms> terms = call.op->terms(call, output, positions);

  // A 16-bit kernel seldom sums in the other 16-bit type, so that must fit almost to the bit.
  const DType stored = evidence.got.dtype;
  const DType likelier = stored == DType::f16 ? DType::f16 : DType::bf16;
  for (const DType dtype : {likelier, likelier == DType::f16 ? DType::bf16 : DType::f16}) {
    const double most_left = size_of(stored) == 2 && dtype != stored ? 0.01 : 0.2;
    for (Index chunk = 1; chunk <= 8192; chunk *= chunk == 512 ? 16 : 2) {
      for (std::size_t variant = 0; variant < 6; ++variant) {
        const Accumulator accumulator{dtype, chunk, variant % 2 == 1, variant / 2};
        if (unexplained_by(accumulator, specimens, terms, stored) > most_left) continue;
        return {{"16-bit accumulator",
                 fmt::format("rounding the running sum of {} to {} reproduces it", output,
                             name_of(dtype)),
                 true}};
      }
    }
  }
  return {};
}

}  // namespace

std::vector<Cause> rounding_causes(const Case& call, const Evidence& evidence) {
  if (is_truncated(evidence.got, evidence.piece.expected)) {
    return {{"truncation",
             fmt::format(
                 "{}, or an intermediate of it, is rounded toward zero and not to the nearest {}",
                 evidence.piece.output, name_of(evidence.got.dtype)),
             true}};
  }
  return short_accumulator(call, evidence);
}

}  // namespace kernvet
