// Mistakes of rounding, which no other case's right answer reproduces.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "properties/diagnosis/diagnosis.h"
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

struct Sample {
  Terms terms;
  double got, exact, allowed;
};

// The worst elements, and others from all over.
std::vector<Sample> sample(const Case& call, const Evidence& evidence) {
  constexpr Index kEach = 24;
  const Tensor& got = evidence.got;
  const Expected& expected = evidence.piece.expected;
  const std::string& output = evidence.piece.output;
  const std::vector<double> ratios = ratios_of(got, expected), values = reference::read_all(got);
  Integers chosen(ratios.size());
  std::iota(chosen.begin(), chosen.end(), 0);
  const Index worst = std::min(kEach, got.elements());
  std::ranges::partial_sort(chosen, chosen.begin() + worst, std::greater(),
                            [&](Index i) { return ratios[i]; });
  chosen.resize(worst);
  for (Index i = 0; i < got.elements(); i += got.elements() / kEach + 1) {
    if (std::ranges::count(chosen, i) == 0) chosen.push_back(i);
  }
  std::vector<Shape> positions;
  for (const Index i : chosen)
    positions.push_back(call[output].shape.position_of(evidence.piece.offset_of(i)));
  const std::vector<Terms> terms = call.op->terms(call, output, positions);
  const Tensor allowance = allowance_of(expected, got.dtype);
  std::vector<Sample> samples;
  for (std::size_t n = 0; n < terms.size(); ++n) {
    const Index i = chosen[n];
    samples.push_back(
        {terms[n], values[i], expected.value.as<double>()[i], allowance.as<double>()[i]});
  }
  return samples;
}

// It must explain most of the error, in several elements: among some hundred ways of summing, one
// will always come near a single wrong value.
bool explains(const Accumulator& accumulator, const std::vector<Sample>& samples, DType stored) {
  double before = 0, after = 0;
  int improved = 0;
  for (const Sample& each : samples) {
    const double simulated = reference::round_to(stored, accumulator.sum(each.terms));
    const double error = std::abs(each.got - each.exact), left = std::abs(each.got - simulated);
    before += std::pow(error / each.allowed, 2);
    after += std::pow(left / each.allowed, 2);
    improved += left < error / 2 && error > reference::spacing_at(stored, each.exact) ? 1 : 0;
  }
  return after <= 0.2 * before && improved >= 6;
}

std::vector<Cause> short_accumulator(const Case& call, const Evidence& evidence) {
  if (call.op->terms == nullptr || evidence.piece.expected.exact) return {};
  const std::vector<Sample> samples = sample(call, evidence);
  for (const DType dtype : {DType::bf16, DType::f16}) {
    for (Index chunk = 1; chunk <= 8192; chunk *= chunk == 512 ? 16 : 2) {
      for (std::size_t variant = 0; variant < 6; ++variant) {
        if (!explains({dtype, chunk, variant % 2 == 1, variant / 2}, samples, evidence.got.dtype))
          continue;
        return {{"16-bit accumulator",
                 fmt::format("rounding the running sum of {} to {} reproduces it",
                             evidence.piece.output, name_of(dtype)),
                 true}};
      }
    }
  }
  return {};
}

}  // namespace

std::vector<Cause> rounding_causes(const Case& call, const OutputVerdict& output,
                                   const Expected& expected) {
  return rounding_causes(call, Evidence::whole(output.name, call[output.name], expected));
}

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
