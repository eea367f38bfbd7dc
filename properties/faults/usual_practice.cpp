#include "properties/faults/usual_practice.h"

#include <algorithm>
#include <cmath>

#include "properties/search/draw.h"
#include "reference/number_format.h"

namespace kernvet::faults {
namespace {

Limits friendly_limits(const Op& op, DType dtype) {
  Limits limits{.pinned = {{"dtype", {std::string(name_of(dtype))}},
                           {"values", {"normal"}},
                           {"relation", {""}},
                           {"extras", {"false"}},
                           {"scales", {"fit"}},
                           {"hide", {"random"}},
                           {"B", {"2"}}}};
  for (const char* size : {"Sq", "Sk", "S", "T", "M", "R", "K", "N", "C", "E", "F"})
    limits.pinned[size] = {"128"};
  limits.pinned.insert({{"D", {"64"}},
                        {"Dv", {"64"}},
                        {"H", {"4"}},
                        {"Hq", {"4"}},
                        {"Hkv", {"4", "2"}},
                        {"lengths_q", {""}},
                        {"lengths_k", {""}},
                        {"seqlens_k", {"", "", "", "128,64"}}});
  if (op.has_stages) {
    for (const char* size : {"T", "E", "F"}) limits.pinned[size] = {"32"};
    limits.pinned["D"] = {"8"};
  }
  return limits;
}

struct Errors {
  bool all_close = true;
  double squares = 0, exact_squares = 0, largest = 0;
};

Errors errors_of(const TensorView& got, const Tensor& exact, double tolerance) {
  Errors errors;
  const std::vector<double> values = reference::read_all(got);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const double wanted = exact.as<double>()[i];
    if (values[i] == wanted || (std::isnan(values[i]) && std::isnan(wanted))) {
      errors.exact_squares += std::isfinite(wanted) ? wanted * wanted : 0;
      continue;
    }
    const double error =
        std::isfinite(values[i] - wanted) ? std::abs(values[i] - wanted) : HUGE_VAL;
    errors.all_close =
        errors.all_close && std::isfinite(error) && error <= tolerance * (1 + std::abs(wanted));
    errors.squares += error * error;
    errors.exact_squares += std::isfinite(wanted) ? wanted * wanted : 0;
    errors.largest = std::max(errors.largest, error);
  }
  return errors;
}

// allclose at 1e-4 or 1e-2, as KernelBench; normalized MSE 5e-4, as ggml; and twice (gradients:
// three times) the eager kernel's largest error plus 1e-5, as FlashAttention.
RuleResults alarms_on(const Trial& trial, const reference::Expectations& exact, const Case& eager,
                      DType dtype) {
  if (!trial.returned()) return {true, true, true};  // a crash is noticed under any rule
  RuleResults alarms{};
  for (const std::string_view name : trial.result.stored_outputs()) {
    const Tensor& wanted = exact.find(name)->second.value;
    const double tolerance = dtype == DType::f32 ? 1e-4 : 1e-2,
                 factor = name.starts_with("d_") ? 3 : 2;
    const Errors errors = errors_of(trial.result[name], wanted, tolerance);
    alarms[0] = alarms[0] || !errors.all_close;
    alarms[1] = alarms[1] || errors.squares > 5e-4 * errors.exact_squares;
    alarms[2] = alarms[2] ||
                errors.largest > factor * errors_of(eager[name], wanted, tolerance).largest + 1e-5;
  }
  return alarms;
}

}  // namespace

const std::vector<UsualPractice::Baseline>& UsualPractice::baselines(const Op& op, DType dtype) {
  std::vector<Baseline>& all = baselines_[{&op, dtype}];
  if (!all.empty()) return all;
  Worker sound("sound:tensor_core"), eager("sound:eager");
  const Limits limits = friendly_limits(op, dtype);
  for (Index i = 0; i < kCases; ++i) {
    Descriptor descriptor = draw_case(op, limits, 0, i);
    descriptor.strides.clear();
    Baseline baseline{generate(descriptor)};
    baseline.exact = run_reference(baseline.inputs, reference::float64_precision());
    for (auto& [name, expected] : baseline.exact)
      expected = reference::Expected::exactly(expected.value);
    baseline.eager = execute(eager, baseline.inputs, {}).result;
    baseline.alarms =
        alarms_on(execute(sound, baseline.inputs, {}), baseline.exact, baseline.eager, dtype);
    ++sound_cases_;
    for (std::size_t rule = 0; rule < kUsualRules.size(); ++rule)
      false_alarms_[rule] += baseline.alarms[rule] ? 1 : 0;
    all.push_back(std::move(baseline));
  }
  return all;
}

RuleResults UsualPractice::catches(Worker& faulty, const Op& op, DType dtype) {
  RuleResults caught{};
  for (const Baseline& baseline : baselines(op, dtype)) {
    const RuleResults alarms =
        alarms_on(execute(faulty, baseline.inputs, {}), baseline.exact, baseline.eager, dtype);
    for (std::size_t rule = 0; rule < caught.size(); ++rule) {
      caught[rule] = caught[rule] || (alarms[rule] && !baseline.alarms[rule]);
    }
    if (std::ranges::count(caught, false) == 0) break;
  }
  return caught;
}

}  // namespace kernvet::faults
