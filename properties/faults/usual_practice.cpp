#include "properties/faults/usual_practice.h"

#include <algorithm>
#include <cmath>

#include "properties/draw/schedule.h"
#include "properties/op/case.h"
#include "reference/numerics/number_format.h"

namespace kernvet::faults {
namespace {

Limits friendly_limits(const Op& op, DType dtype) {
  Limits limits{.pinned = {{"dtype", {std::string(name_of(dtype))}},
                           {"values", {"normal"}},
                           {"relation", {""}},
                           {"extras", {"false"}},
                           {"scales", {"fit"}},
                           {"hide", {"random"}},
                           {"B", {"2"}}},
                .dense = true,
                .random_only = true};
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
                 factor = trial.result.op->schema.has_role(name, Role::gradient) ? 3 : 2;
    const Errors errors = errors_of(trial.result[name], wanted, tolerance);
    alarms[0] = alarms[0] || !errors.all_close;
    alarms[1] = alarms[1] || errors.squares > 5e-4 * errors.exact_squares;
    alarms[2] = alarms[2] ||
                errors.largest > factor * errors_of(eager[name], wanted, tolerance).largest + 1e-5;
  }
  return alarms;
}

}  // namespace

UsualPractice::Baseline UsualPractice::baseline_of(const Descriptor& descriptor, DType dtype) {
  constexpr Seconds kTimeout{600};
  Baseline baseline{generate(descriptor)};
  Case whole = baseline.inputs;
  if (whole.options.knows("sample_rows")) whole.options.reset("sample_rows");
  baseline.eager = execute(eager_, descriptor, kTimeout).result;
  // An op with stages would start each from the stored one, and any other needs to know the extras.
  if (!whole.op->has_stages) whole.tensors = baseline.eager.tensors;
  baseline.exact = run_reference(whole, reference::float64_precision());
  for (auto& [name, expected] : baseline.exact)
    expected = reference::Expected::exactly(expected.value);
  baseline.alarms =
      alarms_on(execute(sound_, descriptor, kTimeout), baseline.exact, baseline.eager, dtype);
  return baseline;
}

const std::vector<UsualPractice::Baseline>& UsualPractice::baselines(const Op& op, DType dtype) {
  std::vector<Baseline>& all = baselines_[{&op, dtype}];
  if (!all.empty()) return all;
  const Schedule friendly(op, friendly_limits(op, dtype), 0);
  for (Index i = 0; i < kCases; ++i) {
    const Baseline& baseline = all.emplace_back(baseline_of(friendly.at(i), dtype));
    ++sound_cases_;
    for (std::size_t rule = 0; rule < kUsualRules.size(); ++rule)
      false_alarms_[rule] += baseline.alarms[rule] ? 1 : 0;
  }
  return all;
}

void UsualPractice::add_catches(const Trial& faulty, const Baseline& baseline, DType dtype,
                                RuleResults& caught) {
  const RuleResults alarms = alarms_on(faulty, baseline.exact, baseline.eager, dtype);
  for (std::size_t rule = 0; rule < caught.size(); ++rule)
    caught[rule] = caught[rule] || (alarms[rule] && !baseline.alarms[rule]);
}

RuleResults UsualPractice::catches(Worker& faulty, const Op& op, DType dtype) {
  RuleResults caught{};
  for (const Baseline& baseline : baselines(op, dtype)) {
    add_catches(execute(faulty, baseline.inputs, {}), baseline, dtype, caught);
    if (std::ranges::count(caught, false) == 0) break;
  }
  return caught;
}

RuleResults UsualPractice::catches_within(Worker& faulty, const Op& op,
                                          const CheckSettings& settings) {
  const Schedule schedule(op, settings.limits, settings.seed);
  RuleResults caught{};
  for (Index i = 0, failures = 0; i < settings.cases && failures < kCases; ++i) {
    const Descriptor descriptor = schedule.at(i);
    Trial trial = execute(faulty, descriptor, settings.timeout);
    examine(trial);
    if (!trial.failed()) continue;
    ++failures;
    add_catches(trial, baseline_of(descriptor, descriptor.dtype()), descriptor.dtype(), caught);
    if (std::ranges::count(caught, false) == 0) break;
  }
  return caught;
}

}  // namespace kernvet::faults
