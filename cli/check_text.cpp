#include "cli/check_text.h"

#include <fmt/core.h>

#include <algorithm>

#include "cli/text.h"

namespace kernvet::cli {

std::string describe_result(const CheckResult& result) {
  if (const auto& finding = result.finding) {
    return fmt::format("FAIL {}: case {} failed, after {} passed and {} skipped ({:.1f} s)\n",
                       result.op->name, finding->index + 1, result.passed, result.skipped,
                       result.seconds);
  }
  const std::string_view label = result.interrupted ? "STOPPED"
                                 : result.ok()      ? "PASS"
                                                    : "NOT CHECKED";
  std::string text = fmt::format("{} {}: {} run, {} skipped, {} weak", label, result.op->name,
                                 counted(result.passed, "case"), result.skipped, result.weak);
  if (result.passed > 0)
    text += fmt::format("; largest error/allowance {:.3g}", result.worst_ratio);
  if (!result.worst_output.empty()) text += fmt::format(" in {}", result.worst_output);
  text += fmt::format(" ({:.1f} s)\n", result.seconds);
  if (result.passed > 0 && !result.conclusive()) {
    text += "  every case was weak: outputs of all zeros would have passed too\n";
  }
  return text + describe_skips(result.skip_reasons);
}

std::string describe_coverage(const CheckResult& result, const Limits& limits, bool in_full) {
  OptionPairs missed = reachable_pairs(*result.op, limits);
  std::erase_if(missed, [&](const auto& pair) { return result.pairs.contains(pair); });
  std::string text = fmt::format("  pairs of options covered: {} of {}{}\n", result.pairs.size(),
                                 result.pairs.size() + missed.size(),
                                 missed.empty() || in_full ? "" : " (--coverage lists them)");
  const auto list = [&](std::string_view label, const OptionPairs& pairs) {
    std::map<std::string_view, Names> partners;
    for (const auto& [first, second] : pairs) partners[first].push_back(second);
    for (const auto& [first, others] : partners)
      text += fmt::format("    {} {} with {}\n", label, first, join(others));
  };
  if (in_full) {
    list("covered", result.pairs);
    list("missed", missed);
  }
  return text;
}

std::string describe_finding(const Finding& finding, const CheckArguments& arguments) {
  std::string text;
  if (!finding.repeats) {
    text += "  it did not fail again in a fresh process, so it is not shrunk; suspect a race\n";
  } else if (finding.shrink_steps > 0) {
    text += fmt::format("  shrunk in {}{}\n", counted(finding.shrink_steps, "step"),
                        finding.budget_ran_out ? ", until --shrink-budget ran out" : "");
  }
  if (finding.replay.size() > 1 && !arguments.replay) {
    text += "  it fails only after an earlier call: the kernel keeps state\n";
  }
  const bool hang = finding.trial.failure == Failure::hang;
  text += describe(finding.trial, "  ");
  if (finding.diagnosis) text += describe(*finding.diagnosis, "  ");
  if (!finding.passes.empty())
    text +=
        fmt::format("  passes: {}\n", join({finding.passes.begin(), finding.passes.end()}, "; "));
  const std::string replay = to_string(finding.replay);
  if (arguments.caller >= 0)
    return text + fmt::format("  replay: kernvet.check(..., case=\"{}\")\n", replay);
  return text + fmt::format("  replay: {} check --backend {}{} --case {}\n", program_name(),
                            for_shell(arguments.backend),
                            hang ? " --timeout " + for_shell(timeout_of(arguments)) : "",
                            for_shell(replay));
}

}  // namespace kernvet::cli
