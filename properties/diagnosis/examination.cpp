#include "properties/diagnosis/examination.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "properties/diagnosis/mistakes.h"
#include "properties/op/case.h"
#include "reference/numerics/number_format.h"
#include "support/error.h"
#include "support/interrupt.h"

namespace kernvet {
namespace {

// A mistake counts only if the worst error is this many times what it leaves unexplained.
constexpr double kFarBetter = 3;
// With fewer wrong elements, a match of one pass alone could be chance.
constexpr Index kConvincingElements = 16;

bool is_gradient(const Case& call, std::string_view name) {
  return call.op->schema.has_role(name, Role::gradient);
}

// The allowance is that of the right answer, so shares of the difference come on top: of this
// element's, and of the output's largest.
bool is_near(const Specimen& each, double value, DType stored, double largest_error) {
  if (std::isnan(value)) return std::isnan(each.got);
  if (each.got == value || each.got == reference::round_to(stored, value)) return true;
  const double moved = std::isfinite(each.exact) ? std::abs(value - each.exact) : std::abs(value);
  return std::abs(each.got - value) <= each.allowed + 0.02 * moved + 0.01 * largest_error +
                                           4 * reference::unit_roundoff(stored) * std::abs(value);
}

// What one element says of a prediction.
Fit testimony_of(const Specimen& each, const Prediction& prediction, DType stored,
                 double largest_error) {
  using Kind = Prediction::Kind;
  const bool is_wrong = each.ratio > 1;
  switch (prediction.kind) {
    case Kind::lost_anyhow:
    case Kind::unknown: return Fit::undecided;
    case Kind::perhaps_lost: return each.ratio > kFarBetter ? Fit::yes : Fit::undecided;
    case Kind::lost:
      return is_wrong                                  ? Fit::yes
             : std::abs(each.exact) > 2 * each.allowed ? Fit::no
                                                       : Fit::undecided;
    default: break;
  }
  if (!is_near(each, prediction.value, stored, largest_error)) return Fit::no;
  const bool is_closer =
      !std::isfinite(each.got - each.exact) ||
      kFarBetter * std::abs(each.got - prediction.value) <= std::abs(each.got - each.exact);
  return prediction.kind == Kind::value && each.ratio > kFarBetter && is_closer ? Fit::yes
                                                                                : Fit::undecided;
}

}  // namespace

std::vector<Specimen> specimens_of(const Evidence& evidence, const Shape& shape) {
  constexpr Index kEach = 24;
  const Tensor& got = evidence.got;
  const reference::Expected& expected = evidence.piece.expected;
  const std::vector<double> ratios = ratios_of(got, expected), values = reference::read_all(got);
  Integers chosen(ratios.size());
  std::iota(chosen.begin(), chosen.end(), 0);
  const Index worst = std::min(kEach, got.elements());
  std::partial_sort(chosen.begin(), chosen.begin() + worst, chosen.end(),
                    [&](Index a, Index b) { return ratios[a] > ratios[b]; });
  chosen.resize(worst);
  for (Index i = 0; i < got.elements(); i += got.elements() / kEach + 1) {
    if (std::count(chosen.begin(), chosen.end(), i) == 0) chosen.push_back(i);
  }
  const Tensor allowance = allowance_of(expected, got.dtype);
  std::vector<Specimen> specimens;
  for (const Index i : chosen) {
    specimens.push_back({shape.position_of(evidence.piece.offset_of(i)), values[i],
                         expected.value.as<double>()[i], allowance.as<double>()[i], ratios[i]});
  }
  return specimens;
}

Examination::Examination(const Case& call, const Sampling& sampling, Clock::time_point deadline)
    : call_(call),
      deadline_(deadline),
      tried_on_(sampling.is_whole() && !comes_whole(call, sampling) ? kRequestedSample : sampling) {
  stop_if_past(deadline_);
  verdict_ = judge(call, sampling, [&](const Evidence& evidence, const OutputVerdict& own) {
    Seen& output = seen_[own.name];
    if (own.wrong > 0) output.places.add(evidence, call[own.name].shape);
    if (own.ratio > output.ratio) output.worst = evidence;
    output.ratio = std::max(output.ratio, own.ratio);
  });
  if (failure() == nullptr) return;
  for (auto& [name, output] : seen_)
    output.specimens = specimens_of(output.worst, call[name].shape);
  const Shape strides = call[failure()->name].shape.dense_strides();
  tried_on_.suspects[failure()->name].push_back(std::inner_product(
      strides.begin(), strides.end(), failure()->worst.position.begin(), Index{0}));
}

std::vector<Cause> Examination::causes_of_rounding() const {
  return rounding_causes(call_, seen_.at(failure()->name).worst);
}

std::optional<Verdict> Examination::verdict_if_mended(const Case& changed) const try {
  const auto verdict_on = [&](const Sampling& sampling) -> std::optional<Verdict> {
    stop_if_past(deadline_);
    Verdict verdict = judge(changed, sampling);
    for (const OutputVerdict& own : verdict.outputs) {
      if (own.name == failure()->name && own.wrong == 0) return verdict;
    }
    return std::nullopt;
  };
  // Most changes leave the worst element wrong, which a glance shows.
  Sampling glance = tried_on_;
  glance.seconds = 0;
  if (failure()->elements > 4096 && !comes_whole(changed, glance) && !verdict_on(glance))
    return std::nullopt;
  return verdict_on(tried_on_);
} catch (const InvalidInput&) {
  return std::nullopt;
}

Fit Examination::fit_of(const Case& instead) const {
  const OutputVerdict& wrong = *failure();
  const std::optional<Verdict> verdict = verdict_if_mended(instead);
  if (!verdict) return Fit::no;
  bool telling = false;
  for (const OutputVerdict& own : verdict->outputs) {
    // A mistake in one pass leaves the other pass's outputs fitting neither version.
    if (own.wrong > 0 && is_gradient(call_, own.name) == is_gradient(call_, wrong.name))
      return Fit::no;
    if (own.name != wrong.name) continue;
    // Any mistake may give NaN or overflow, so neither is evidence for this one.
    telling = !own.weak && own.undefined == 0 && !std::isinf(wrong.worst.got) &&
              (wrong.ratio >= kFarBetter * own.ratio || wrong.wrong >= kConvincingElements) &&
              (verdict->ok() || (wrong.wrong >= kConvincingElements && !own.zero));
  }
  return telling ? Fit::yes : Fit::undecided;
}

Fit Examination::fit_of(const Predictor& predict, bool& is_slight) const {
  constexpr int kEnoughElements = 3;
  constexpr double kNoCoincidence = 1000;  // an error this many times what is left of it
  int in_favour = 0;
  Fit fit = Fit::undecided;
  bool speaks_of_it = false;
  for (const OutputVerdict& output : verdict_.outputs) {
    const auto seen = seen_.find(output.name);
    if (seen == seen_.end()) continue;
    double largest_error = 0;
    for (const Specimen& each : seen->second.specimens) {
      if (std::isfinite(each.got - each.exact))
        largest_error = std::max(largest_error, std::abs(each.got - each.exact));
    }
    for (const Specimen& each : seen->second.specimens) {
      const Prediction prediction = predict(output.name, each.position, each.exact);
      const Fit testimony = testimony_of(each, prediction, output.dtype, largest_error);
      if (testimony == Fit::no) return Fit::no;
      if (&output != failure()) continue;
      speaks_of_it = speaks_of_it || prediction.kind != Prediction::Kind::unknown;
      fit = std::max(fit, testimony);
      if (testimony != Fit::yes) continue;
      const bool is_exact =
          kNoCoincidence * std::abs(each.got - prediction.value) <= std::abs(each.got - each.exact);
      in_favour += is_exact && prediction.kind == Prediction::Kind::value ? kEnoughElements : 1;
    }
  }
  is_slight = in_favour < kEnoughElements;
  return speaks_of_it ? fit : Fit::no;
}

std::vector<Hypothesis> Examination::hypotheses(const Names& only) const {
  const OutputVerdict& wrong = *failure();
  if (wrong.wrong == 0) return {};
  // Gradients cost more than the rest, and say nothing of a wrong forward pass in a large case.
  Case tried = call_;
  if (!is_gradient(call_, wrong.name) && wrong.wrong >= kConvincingElements) {
    std::erase_if(tried.tensors,
                  [&](const auto& named) { return is_gradient(call_, named.first); });
    tried = without_unused_backward(tried);
  }
  std::vector<Hypothesis> all;
  const auto weigh = [&](const std::vector<Mistake>& mistakes, bool are_omissions) {
    for (const Mistake& mistake : mistakes) {
      if (!only.empty() && !contains(only, mistake.name)) continue;
      auto own = std::find_if(all.begin(), all.end(), [&](const Hypothesis& each) {
        return each.cause.name == mistake.name;
      });
      if (own != all.end() && own->fit == Fit::yes) continue;
      stop_if_past(deadline_);
      bool is_slight = false;
      const Fit fit =
          mistake.predict ? fit_of(mistake.predict, is_slight) : fit_of(mistake.instead);
      if (fit == Fit::no) continue;
      if (own == all.end()) own = all.emplace(all.end());
      *own = {{mistake.name, mistake.explanation, false, mistake.declaration},
              fit,
              are_omissions,
              is_slight,
              !mistake.predict || fit == Fit::yes};
    }
  };
  weigh(inverted_scales(tried), false);
  if (call_.op->mistakes) weigh(call_.op->mistakes(tried), false);
  weigh(other_layouts(tried), false);
  if (only.empty() || contains(only, kDroppedTail)) {
    std::vector<Shape> positions;
    for (const Specimen& each : seen_.at(wrong.name).specimens) positions.push_back(each.position);
    weigh(dropped_tails(call_, wrong.name, positions), false);
  }
  weigh(omissions(tried), true);
  return all;
}

}  // namespace kernvet
