#include "properties/diagnosis/diagnosis.h"

#include <fmt/core.h>

#include <algorithm>

#include "properties/diagnosis/examination.h"
#include "support/interrupt.h"

namespace kernvet {
namespace {

// A wider allowance may pass a wrong formula, so its line names those that fit the outputs too.
std::string warning_beside(const Remedy& remedy, const Diagnosis& diagnosis) {
  constexpr std::size_t kMostNamed = 3;
  if (remedy.option != "precision") return {};
  if (!diagnosis.has_tried_mistakes) return ", which may hide a mistake, since not all were tried";
  std::vector<std::string> named;
  for (const Cause& each : diagnosis.causes.empty() ? diagnosis.suspects : diagnosis.causes) {
    if (!each.statistical && named.size() < kMostNamed)
      named.push_back(fmt::format("{} ({})", each.name, each.explanation));
  }
  if (named.empty()) return {};
  return ", but that would hide a mistake which explains the outputs as well: " +
         join({named.begin(), named.end()}, "; ");
}

}  // namespace

Diagnosis diagnose(const Case& call, const Sampling& sampling, Clock::time_point deadline) {
  Diagnosis diagnosis;
  try {
    const Examination examination(call, sampling, deadline);
    if (examination.failure() == nullptr) return {.has_tried_mistakes = true};
    diagnosis = examination.first_impression();
    diagnosis.remedies = examination.remedies();
    bool has_specific_cause = false;  // those come before the omissions
    for (const Hypothesis& each : examination.hypotheses()) {
      if (each.fit == Fit::undecided || each.is_slight) {
        if (each.reproduces) diagnosis.suspects.push_back(each.cause);
      } else if (!each.is_omission || !has_specific_cause) {
        diagnosis.causes.push_back(each.cause);
        has_specific_cause = has_specific_cause || !each.is_omission;
      }
    }
    if (diagnosis.causes.empty()) diagnosis.causes = examination.causes_of_rounding();
  } catch (const Interrupted&) {
    return diagnosis;
  } catch (const OutOfTime&) {
    return diagnosis;
  }
  diagnosis.has_tried_mistakes = true;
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
  if (!diagnosis.apparent_precision.empty() &&
      std::ranges::all_of(diagnosis.causes, &Cause::statistical))
    text += fmt::format("{}looks:  {}\n", indent, diagnosis.apparent_precision);
  for (const Cause& cause : diagnosis.causes) {
    text += fmt::format("{}{} {}: {}", indent,
                        &cause == diagnosis.causes.data() ? "cause: " : "or:    ", cause.name,
                        cause.explanation);
    if (!cause.declaration.empty()) text += "; if that is meant, declare " + cause.declaration;
    text += '\n';
  }
  if (diagnosis.causes.empty() && diagnosis.remedies.empty() && diagnosis.has_tried_mistakes)
    text += fmt::format("{}cause:  no known mistake reproduces this output\n", indent);
  for (const Remedy& remedy : diagnosis.remedies) {
    text += fmt::format("{}remedy: passes with {}={}{}\n", indent, remedy.option, remedy.value,
                        warning_beside(remedy, diagnosis));
  }
  return text;
}

}  // namespace kernvet
