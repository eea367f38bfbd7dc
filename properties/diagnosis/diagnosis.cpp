#include "properties/diagnosis/diagnosis.h"

#include <fmt/core.h>

#include "properties/diagnosis/examination.h"

namespace kernvet {

Diagnosis diagnose(const Case& call, const Sampling& sampling) {
  const Examination examination(call, sampling);
  if (examination.failure() == nullptr) return {};
  Diagnosis diagnosis{.places = examination.places(),
                      .remedies = examination.remedies(),
                      .appearance = examination.appearance()};
  bool has_specific_cause = false;  // those come before the omissions
  for (const Hypothesis& each : examination.hypotheses()) {
    if (each.fit == Fit::undecided || each.is_slight) {
      diagnosis.undecided.push_back(each.cause.name);
    } else if (!each.is_omission || !has_specific_cause) {
      diagnosis.causes.push_back(each.cause);
      has_specific_cause = has_specific_cause || !each.is_omission;
    }
  }
  if (diagnosis.causes.empty()) diagnosis.causes = examination.causes_of_rounding();
  return diagnosis;
}

std::string describe(const Diagnosis& diagnosis, std::string_view indent) {
  std::string text;
  if (!diagnosis.places.empty()) {
    text += fmt::format("{}where:  {}\n", indent,
                        join({diagnosis.places.begin(), diagnosis.places.end()}, "; "));
  }
  if (!diagnosis.appearance.empty())
    text += fmt::format("{}looks:  {}\n", indent, diagnosis.appearance);
  for (const Cause& cause : diagnosis.causes) {
    text += fmt::format("{}{} {}: {}", indent,
                        &cause == diagnosis.causes.data() ? "cause: " : "or:    ", cause.name,
                        cause.explanation);
    if (!cause.declaration.empty()) text += "; if that is meant, declare " + cause.declaration;
    text += '\n';
  }
  if (diagnosis.causes.empty() && diagnosis.remedies.empty())
    text += fmt::format("{}cause:  no known mistake reproduces this output\n", indent);
  for (const Remedy& remedy : diagnosis.remedies)
    text += fmt::format("{}remedy: passes with {}={}\n", indent, remedy.option, remedy.value);
  return text;
}

}  // namespace kernvet
