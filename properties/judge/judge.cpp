#include "properties/judge/judge.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "properties/op/case.h"
#include "reference/numerics/number_format.h"

namespace kernvet {
namespace {

using reference::Expected;

constexpr double kWrong = std::numeric_limits<double>::infinity();

bool same_value(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

double ratio_of(double got, double exact, double allowed, double largest) {
  if (!std::isfinite(exact))
    return got == exact || (std::isnan(got) && std::isnan(exact)) ? 0 : kWrong;
  // Inf stands for any value too large for the type.
  if (std::isinf(got)) return std::copysign(1.0, got) * exact + allowed > largest ? 0 : kWrong;
  const double ratio = std::abs(got - exact) / allowed;
  return ratio >= 0 ? ratio : kWrong;
}

std::vector<double> ratios_of(const std::vector<double>& got, DType stored,
                              const Expected& expected, const Tensor& allowance) {
  std::vector<double> ratios(got.size());
  const double* exact = expected.value.as<double>();
  const double* other = (expected.alternative ? expected.alternative : expected.value).as<double>();
  const double largest = expected.exact ? 0 : reference::largest_value(stored);
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (!expected.exact) {
      if (expected.alternative && (got[i] == other[i] || same_value(got[i], other[i]))) continue;
      ratios[i] = ratio_of(got[i], exact[i], allowance.as<double>()[i], largest);
    } else if (!same_value(got[i], exact[i]) && !same_value(got[i], other[i])) {
      ratios[i] = kWrong;
    }
  }
  return ratios;
}

double resolution_of(const Expected& expected, const Tensor& allowance, DType stored) {
  double least = std::numeric_limits<double>::infinity();
  if (expected.exact) return least;
  const double *exact = expected.value.as<double>(), *allowed = allowance.as<double>();
  const double largest = reference::largest_value(stored);
  std::vector<double> shares;
  for (Index i = 0, count = allowance.elements(); i < count; ++i) {
    // An element that may overflow passes as Inf, however large its error is.
    const double size = std::abs(exact[i]);
    if (!(size > 0 && size + allowed[i] <= largest)) continue;
    least = std::min(least, allowed[i] / size);
    if (expected.roughness > 1) shares.push_back(allowed[i] / size);
  }
  if (shares.empty()) return least;
  const auto median = shares.begin() + std::ssize(shares) / 2;
  std::ranges::nth_element(shares, median);
  return *median * expected.roughness;
}

bool inputs_look_random(const Case& call) {
  const bool backward = call.has_gradients();
  return std::ranges::all_of(call.op->schema, [&](const TensorSpec& tensor) {
    const bool matters = contains(call.op->schema.operands(), tensor.name) ||
                         (backward && tensor.role == Role::upstream_gradient);
    return !matters || !call.has(tensor.name) || looks_random(call[tensor.name]);
  });
}

// One output's verdict, as its pieces come in any order.
struct Tally {
  OutputVerdict verdict;
  Index worst_offset = -1;
  bool telling = false;
  Evidence widest;  // for the statistics

  void add(const Evidence& evidence, const OutputVerdict& own, const Shape& shape) {
    if (own.elements == 0) return;
    const reference::Piece& piece = evidence.piece;
    verdict.exact = own.exact;
    verdict.wrong += own.wrong;
    verdict.undefined += own.undefined;
    verdict.undecided += own.undecided;
    verdict.resolution = std::min(verdict.resolution, own.resolution);
    verdict.unjudged -= own.elements - own.unjudged;
    verdict.zero = verdict.zero && own.zero;
    telling = telling || (!own.zero && !own.weak);
    verdict.weak = !verdict.zero && !telling;

    const Shape strides = evidence.got.shape.dense_strides();
    const Index offset = piece.offset_of(
        std::inner_product(strides.begin(), strides.end(), own.worst.position.begin(), Index{0}));
    if (worst_offset < 0 ||
        std::pair(own.ratio, -offset) > std::pair(verdict.ratio, -worst_offset)) {
      worst_offset = offset;
      verdict.ratio = own.ratio;
      verdict.worst = own.worst;
      verdict.worst.position = shape.position_of(offset);
    }
    const auto rank = [](const Evidence& each) {
      return std::pair(each.got.elements(), each.piece.offset_of(0));
    };
    if (!widest.got || rank(evidence) > rank(widest)) widest = evidence;
  }
};

using Tallies = std::map<std::string, Tally, std::less<>>;

void check_statistics(const Case& call, const Sampling& sampling, Tallies& tallies) {
  const auto skew_of = [](const Evidence& evidence, const Expected* systematic) {
    const ErrorStatistics each = statistics_of(evidence.got, evidence.piece.expected, systematic);
    return each.biased() || each.too_spread() ? std::optional(each) : std::nullopt;
  };
  bool rerun = false;
  for (auto& [name, tally] : tallies) {
    const Expected& expected = tally.widest.piece.expected;
    const Index size = size_of(tally.verdict.dtype);
    if (!tally.widest.got || expected.exact || !expected.rounds_independently ||
        (size != 2 && size != 4))
      continue;
    // An f32 output is far finer than its drift, all of which may bias it.
    const Expected drift_alone{expected.value, Tensor::zeros(DType::f64, expected.value.shape),
                               expected.drift};
    const auto skew = skew_of(tally.widest, size == 4 ? &drift_alone : nullptr);
    if (skew && !inputs_look_random(call)) return;
    tally.verdict.skewed = skew;
    rerun = rerun || (skew && size == 2);
  }
  if (!rerun) return;

  // What may bias a 16-bit output takes a second run of the reference, so only on suspicion.
  reference::Precision precision = precision_of(call);
  precision.systematic_only = true;
  for_each_evidence(call, precision, sampling, [&](const Evidence& systematic) {
    Tally& tally = tallies.at(systematic.piece.output);
    if (tally.verdict.skewed && size_of(tally.verdict.dtype) == 2 &&
        systematic.got.elements() > 0 &&
        systematic.piece.offset_of(0) == tally.widest.piece.offset_of(0)) {
      tally.verdict.skewed = skew_of(tally.widest, &systematic.piece.expected);
    }
  });
}

using Observer = std::function<void(const Evidence&, const OutputVerdict&)>;

// Without `expectations`, the reference runs piece by piece.
Verdict verdict_on(const Case& call, const Sampling& sampling,
                   const reference::Expectations* expectations, const Observer& observe) {
  const std::vector<OutputSlot> slots = call.op->plan(call);
  const Names stored = call.stored_outputs();
  Tallies tallies;
  for (const std::string_view name : stored) {
    const Index elements = call[name].elements();
    tallies[std::string(name)].verdict = {.name = std::string(name),
                                          .dtype = call[name].dtype,
                                          .elements = elements,
                                          .unjudged = elements};
  }
  const auto add = [&](const Evidence& evidence) {
    const std::string& name = evidence.piece.output;
    const OutputVerdict own = judge_output(name, evidence.got, evidence.piece.expected);
    tallies.at(name).add(evidence, own, call[name].shape);
    if (observe) observe(evidence, own);
  };
  if (expectations == nullptr) {
    for_each_evidence(call, precision_of(call), sampling, add);
  } else {
    for (const std::string_view name : stored)
      add(Evidence::whole(name, call[name], expectations->find(name)->second));
  }
  if (std::ranges::all_of(tallies, [](const auto& named) { return named.second.verdict.ok(); }))
    check_statistics(call, sampling, tallies);

  Verdict verdict;
  for (const std::string_view name : stored)
    verdict.outputs.push_back(tallies.find(name)->second.verdict);
  for (const OutputSlot& slot : slots) {
    if (!slot.extra && !call.has(slot.name)) verdict.absent.push_back(slot.name);
  }
  if (expectations != nullptr && !expectations->empty())
    verdict.notes = expectations->begin()->second.notes;
  if (expectations != nullptr && call.op->blind_spot != nullptr && verdict.ok() &&
      verdict.telling())
    verdict.blind_spot = call.op->blind_spot(call, *expectations);
  return verdict;
}

}  // namespace

const OutputVerdict* Verdict::first_failure() const {
  const auto found = std::ranges::find_if_not(outputs, &OutputVerdict::ok);
  return found == outputs.end() ? nullptr : &*found;
}

bool Verdict::telling() const {
  return blind_spot.empty() &&
         std::ranges::any_of(outputs, [](const auto& each) { return !each.zero && !each.weak; });
}

bool Verdict::weak() const { return !weakness().empty(); }

std::string Verdict::weakness() const {
  if (!blind_spot.empty() || telling()) return blind_spot;
  const auto weak_one = std::ranges::find_if(outputs, &OutputVerdict::weak);
  if (weak_one == outputs.end()) return {};
  return weak_one->undefined > 0 ? "the exact answer is NaN, so there is nothing to judge"
                                 : "outputs of all zeros would pass too";
}

Tensor allowance_of(const Expected& expected, DType stored) {
  Tensor allowance = Tensor::zeros(DType::f64, expected.value.shape);
  if (expected.exact) return expected.drift ? expected.drift : allowance;
  const double u = reference::unit_roundoff(stored);
  const double step = std::max(reference::smallest_step(stored),
                               stored == DType::f64 ? 0x1p-1000 : reference::kFlushedBelow);
  for (Index i = 0, count = allowance.elements(); i < count; ++i) {
    const double value = expected.value.as<double>()[i];
    const double unrounded = reference::kDeviations * std::sqrt(expected.variance.as<double>()[i]) +
                             expected.drift.as<double>()[i];
    if (std::isfinite(value)) {
      allowance.as<double>()[i] = unrounded + u * (std::abs(value) + unrounded) + step;
    }
  }
  return allowance;
}

std::vector<double> ratios_of(const TensorView& got, const Expected& expected) {
  return ratios_of(reference::read_all(got), got.dtype, expected,
                   allowance_of(expected, got.dtype));
}

OutputVerdict judge_output(std::string_view name, const TensorView& got, const Expected& expected) {
  const std::vector<double> values = reference::read_all(got);
  const Tensor allowance = allowance_of(expected, got.dtype);
  const std::vector<double> ratios = ratios_of(values, got.dtype, expected, allowance);
  OutputVerdict verdict{.name = std::string(name),
                        .dtype = got.dtype,
                        .elements = got.elements(),
                        .exact = expected.exact};
  verdict.undecided = expected.undecided;
  if (values.empty()) return verdict;
  const double* exact = expected.value.as<double>();
  const double* allowed = allowance.as<double>();
  bool zeros_pass = true;
  for (std::size_t i = 0; i < values.size(); ++i) {
    verdict.wrong += ratios[i] <= 1 ? 0 : 1;
    verdict.zero = verdict.zero && exact[i] == 0;
    zeros_pass = zeros_pass && (std::isnan(exact[i]) || std::abs(exact[i]) <= allowed[i]);
    verdict.undefined += std::isnan(exact[i]) ? 1 : 0;
    verdict.unjudged += std::isinf(allowed[i]) ? 1 : 0;
  }
  verdict.weak = zeros_pass && !verdict.zero;
  verdict.resolution = resolution_of(expected, allowance, got.dtype);
  const Index worst = std::ranges::max_element(ratios) - ratios.begin();
  verdict.ratio = ratios[worst];
  verdict.worst = {got.shape.position_of(worst), values[worst], exact[worst], allowed[worst]};
  return verdict;
}

reference::Precision precision_of(const Case& call) {
  const Names stored = call.stored_outputs();
  const auto is_f64 = [&](std::string_view name) {
    return call[name].dtype == DType::f64 || call[name].dtype == DType::boolean;
  };
  if (!stored.empty() && std::ranges::all_of(stored, is_f64)) return reference::float64_precision();
  DType operands = DType::f64;
  for (const std::string_view name : call.op->schema.operands()) {
    const DType type = call[name].dtype;
    operands = reference::coarser(operands, type == DType::e2m1 ? DType::e4m3 : type);
  }
  if (const auto& own = call.op->working_type; own && own(call) != DType::none)
    operands = own(call);
  const DType out = call.tensors.contains("out") ? call["out"].dtype : DType::none;
  return reference::precision_of(call.options.word("precision"), operands, out);
}

reference::Expectations expectations_of(const Case& call) {
  call.op->plan(call);
  return run_reference(without_unused_backward(call), precision_of(call));
}

Verdict judge(const Case& call, const reference::Expectations& expectations) {
  return verdict_on(call, {}, &expectations, {});
}

Verdict judge(const Case& call, const Sampling& sampling, const Observer& observe) {
  if (!comes_whole(call, sampling)) return verdict_on(call, sampling, nullptr, observe);
  const reference::Expectations expectations = expectations_of(call);
  return verdict_on(call, {}, &expectations, observe);
}

}  // namespace kernvet
