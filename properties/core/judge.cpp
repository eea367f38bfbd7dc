#include "properties/core/judge.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "reference/number_format.h"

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
      ratios[i] = ratio_of(got[i], exact[i], allowance.as<double>()[i], largest);
    } else if (!same_value(got[i], exact[i]) && !same_value(got[i], other[i])) {
      ratios[i] = kWrong;
    }
  }
  return ratios;
}

bool inputs_look_random(const Case& call) {
  Names inputs = call.op->operands;
  if (call.has_gradients()) inputs.emplace_back("d_out");
  return std::ranges::all_of(inputs,
                             [&](std::string_view name) { return looks_random(call[name]); });
}

void check_statistics(const Case& call, const reference::Expectations& expectations,
                      Verdict& verdict) {
  const auto is_skewed = [](const ErrorStatistics& each) {
    return each.biased() || each.too_spread();
  };
  std::optional<reference::Expectations>
      systematic;  // a second reference run, so only on suspicion
  for (OutputVerdict& output : verdict.outputs) {
    const Expected& expected = expectations.at(output.name);
    if (size_of(output.dtype) != 2 || expected.exact || !expected.rounds_independently ||
        !is_skewed(statistics_of(call[output.name], expected))) {
      continue;
    }
    if (!systematic) {
      if (!inputs_look_random(call)) return;
      reference::Precision precision = precision_of(call);
      precision.systematic_only = true;
      systematic = run_reference(call, precision);
    }
    const ErrorStatistics statistics =
        statistics_of(call[output.name], expected, &systematic->at(output.name));
    if (is_skewed(statistics)) output.skewed = statistics;
  }
}

}  // namespace

const OutputVerdict* Verdict::first_failure() const {
  const auto found = std::ranges::find_if_not(outputs, &OutputVerdict::ok);
  return found == outputs.end() ? nullptr : &*found;
}

const OutputVerdict* Verdict::closest() const {
  return outputs.empty() ? nullptr : &*std::ranges::max_element(outputs, {}, &OutputVerdict::ratio);
}

bool Verdict::telling() const {
  return std::ranges::any_of(outputs, [](const auto& each) { return !each.zero && !each.weak; });
}

bool Verdict::weak() const {
  return !telling() && std::ranges::any_of(outputs, &OutputVerdict::weak);
}

Tensor allowance_of(const Expected& expected, DType stored) {
  Tensor allowance = Tensor::zeros(DType::f64, expected.value.shape);
  if (expected.exact) return allowance;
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
  if (values.empty()) return verdict;
  const double* exact = expected.value.as<double>();
  const double* allowed = allowance.as<double>();
  bool zeros_pass = true;
  for (std::size_t i = 0; i < values.size(); ++i) {
    verdict.wrong += ratios[i] <= 1 ? 0 : 1;
    verdict.zero = verdict.zero && exact[i] == 0;
    zeros_pass = zeros_pass && std::abs(exact[i]) <= allowed[i];
  }
  verdict.weak = zeros_pass && !verdict.zero;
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
  for (const std::string_view name : call.op->operands) {
    operands = reference::coarser(operands, call[name].dtype);
  }
  return reference::precision_of(call.options.word("precision"), operands, call["out"].dtype);
}

reference::Expectations expectations_of(const Case& call) {
  call.op->plan(call);
  Case needed = call;
  if (!call.has_gradients()) needed.tensors.erase("d_out");
  return run_reference(needed, precision_of(call));
}

Verdict judge(const Case& call, const reference::Expectations& expectations) {
  Verdict verdict;
  const std::vector<OutputSlot> slots = call.op->plan(call);
  for (const std::string_view name : call.stored_outputs()) {
    verdict.outputs.push_back(judge_output(name, call[name], expectations.find(name)->second));
  }
  if (verdict.ok()) check_statistics(call, expectations, verdict);
  for (const OutputSlot& slot : slots) {
    if (!slot.extra && !call.has(slot.name)) verdict.absent.push_back(slot.name);
  }
  return verdict;
}

Verdict judge(const Case& call) { return judge(call, expectations_of(call)); }

}  // namespace kernvet
