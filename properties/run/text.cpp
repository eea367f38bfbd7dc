#include "properties/run/text.h"

#include <fmt/format.h>

#include <algorithm>

#include "properties/judge/verdict_text.h"
#include "support/interrupt.h"

namespace kernvet {
namespace {

constexpr std::size_t kMostRefusalsShown = 3;

std::string in_order(const Op& op, const std::map<std::string, Index>& sizes) {
  std::string text;
  for (const OptionSpec& field : op.fields) {
    if (const auto size = sizes.find(std::string(field.name)); size != sizes.end())
      text += fmt::format(" {}={}", size->first, size->second);
  }
  return text;
}

std::string describe_reach(const Op& op, const Reach& reach) {
  std::string text;
  if (!reach.judged.empty()) {
    text = fmt::format("  judged: {}; in {}\n", fmt::join(reach.judged, ", "),
                       fmt::join(reach.types, ", "));
    if (!reach.largest.empty()) text += "  largest:" + in_order(op, reach.largest) + '\n';
  }
  if (!reach.largest_launched.empty()) {
    text +=
        fmt::format("  launched, with no values judged:{}; products of two sizes to {:.2g}\n",
                    in_order(op, reach.largest_launched), static_cast<double>(reach.most_launched));
  }
  if (reach.judged.empty()) return text;
  if (reach.sampled_cases > 0) {
    text += fmt::format("  sampled: {} of the output elements in {}\n",
                        as_share(reach.sampled_elements, reach.sampled_from),
                        counted(reach.sampled_cases, "large case"));
  }
  if (reach.variants > 1)
    text +=
        fmt::format("  autotune: every configuration ran, up to {} for a kernel\n", reach.variants);
  if (!reach.unjudged.empty())
    text += fmt::format("  never returned, so not judged: {}\n", fmt::join(reach.unjudged, ", "));
  if (!reach.unused.empty())
    text += fmt::format("  parameters never passed: {}\n", fmt::join(reach.unused, ", "));
  return text;
}

std::string describe_resolution(const Reach& reach) {
  std::string text;
  for (const std::string& type : reach.types) {
    const auto outputs = reach.resolution.find(type);
    if (outputs == reach.resolution.end()) continue;
    std::vector<std::string> figures;
    for (const std::string& output : reach.judged) {
      if (outputs->second.contains(output))
        figures.push_back(fmt::format("{} {:.1e}", output, outputs->second.at(output)));
    }
    text += fmt::format("  smallest uniform relative error that would fail, in {}: {}\n", type,
                        fmt::join(figures, ", "));
  }
  return text;
}

std::string describe_repeat(const Finding& finding, const Caller& caller) {
  switch (finding.repeat) {
    case Finding::Repeat::untried:
      return "  it was not run again, so it is not shrunk, and may need the calls before it\n";
    case Finding::Repeat::passed:
      return "  it did not fail again in a fresh process, so it is not shrunk; suspect a race\n";
    case Finding::Repeat::differed:
      return "  it is not shrunk, since it went another way when it was run again:\n" +
             finding.other_outcome + "  the first time:\n";
    case Finding::Repeat::failed: break;
  }
  if (finding.shrink_steps == 0 && !finding.budget_ran_out) return {};
  return fmt::format("  shrunk in {}{}\n", counted(finding.shrink_steps, "step"),
                     finding.budget_ran_out
                         ? ", until its part of " + caller.setting("shrink_budget") + " ran out"
                         : "");
}

std::string describe_notes(const Reach& reach) {
  std::string text;
  for (const std::string& note : reach.notes) text += fmt::format("  note: {}\n", note);
  return text;
}

std::string describe_gaps(const CheckResult& result) {
  std::string text = describe_skips(result.skip_reasons);
  for (std::size_t i = 0; i < std::min(result.refused.size(), kMostRefusalsShown); ++i)
    text += fmt::format("  refused {}\n", result.refused[i]);
  if (result.replaced > 0)
    text += fmt::format("  drawn again and run: {} of the skipped cases\n", result.replaced);
  if (result.left_out > 0)
    text += fmt::format("  left out: {} that would have overrun the budget\n",
                        counted(result.left_out, "case"));
  return text;
}

}  // namespace

std::string describe_skips(const std::map<std::string, Index>& counts) {
  constexpr std::size_t kMostReasons = 3;
  std::vector<std::pair<Index, std::string>> reasons;
  reasons.reserve(counts.size());
  for (const auto& [reason, count] : counts) reasons.emplace_back(-count, reason);
  std::ranges::sort(reasons);
  reasons.resize(std::min(reasons.size(), kMostReasons));
  std::string text;
  for (const auto& [count, reason] : reasons)
    text += fmt::format("  skipped {}: {}\n", -count, reason);
  return text;
}

std::string counted(Index count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe_first_failure(const CheckResult& result, double seconds) {
  const Finding& finding = result.findings.at(0);
  return fmt::format(
      "FAIL {}: case {} failed, after {} passed and {} skipped ({:.1f} s)\n  found:  {}\n",
      result.op->name, finding.index + 1, result.passed, result.skipped, seconds,
      to_string(finding.replay));
}

std::string describe_result(const CheckResult& result, bool kept_going) {
  if (!result.findings.empty()) {
    if (!kept_going) return {};
    return fmt::format("FAIL {}: {}, with {} passed and {} skipped ({:.1f} s)\n", result.op->name,
                       counted(std::ssize(result.findings), "fault"), result.passed, result.skipped,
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
  if (const auto& counts = result.reach.counts; counts.contains("suppressed"))
    text += fmt::format("  suppressed: {}\n", counted(counts.at("suppressed"), "finding"));
  if (!result.reach.lacking.empty()) {
    for (const std::string_view line : split(result.reach.lacking, "\n"))
      text += fmt::format("  {}\n", line);
  } else if (result.passed > 0 && !result.conclusive()) {
    text += result.weak > 0 ? fmt::format("  every case was weak: {}\n", result.weakness)
                            : "  every exact output was zero or empty, so a kernel that computes "
                              "nothing would pass\n";
  } else if (result.passed > 0 && !is_enough(result.passed, result.cases())) {
    text += fmt::format(
        "  that is under a tenth of the {} asked for; pin the sizes and options that the kernel "
        "takes\n",
        counted(result.cases(), "case"));
  }
  return text + describe_reach(*result.op, result.reach) +
         (label == "PASS" ? describe_resolution(result.reach) : "") + describe_notes(result.reach) +
         describe_gaps(result);
}

std::string describe_unfollowed(const Op& op, const Limits& of_model, const Limits& of_kernel) {
  Names unfollowed;
  for (const std::string& name : of_model.from_model) {
    const OptionSpec& spec = *setting_named(op, name);
    const auto is_followed = [&](const std::string& word) {
      Descriptor wanted(op);
      wanted.set_text(name, word);
      return std::ranges::any_of(of_kernel.pin_of(spec), [&](const std::string& own) {
        return matches(wanted, name, own);
      });
    };
    if (spec.added_for == name && !std::ranges::all_of(of_model.pin_of(spec), is_followed))
      unfollowed.push_back(name);
  }
  if (unfollowed.empty()) return {};
  return fmt::format(
      "model: {0} does not follow the model's {1}, which the kernel fixes or does not take\n",
      op.name, join(unfollowed, " and "));
}

std::string describe_coverage(const CheckResult& result, const Limits& limits, bool in_full,
                              const Caller& caller) {
  OptionPairs missed = reachable_pairs(*result.op, limits);
  std::erase_if(missed, [&](const auto& pair) { return result.pairs.contains(pair); });
  if (result.pairs.empty() && missed.empty()) return {};
  const std::string lister = missed.empty() || in_full ? "" : caller.switch_on("coverage");
  std::string text = fmt::format("  pairs of options covered: {} of {}{}\n", result.pairs.size(),
                                 result.pairs.size() + missed.size(),
                                 lister.empty() ? "" : " (" + lister + " lists them)");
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

std::string describe_counts(const CheckResult& result) {
  if (result.reach.counts.empty()) return "  counted: nothing, since no PTX was run\n";
  const auto of = [&](const char* name) { return result.reach.counts.at(name); };
  return fmt::format(
      "  counted: {} launches, {} warp instructions, {} tensor-core steps, {} bank conflicts, {} "
      "global sectors\n",
      of("launches"), of("instructions"), of("tensor_core_steps"), of("bank_conflicts"),
      of("global_sectors"));
}

std::string describe_finding(const Finding& finding, const CheckRequest& request,
                             const Caller& caller) {
  std::string text =
      request.replay || finding.trial.is_hollow ? "" : describe_repeat(finding, caller);
  if (finding.replay.size() > 1 && !request.replay && finding.cause_names().empty() &&
      finding.trial.failure != Failure::missing_output && finding.trial.earlier_cases.empty()) {
    text += "  it fails only after an earlier call: the kernel keeps state\n";
  }
  const bool hang = finding.trial.failure == Failure::hang;
  text += describe(finding.trial, "  ");
  if (hang && finding.replay.back().fields.flag("sample"))
    text += fmt::format("  this case is large; if the kernel is only slow, raise {} or pass {}\n",
                        caller.setting("timeout"), caller.switch_on("small"));
  text += describe_notes({.notes = finding.trial.notes});
  if (std::optional<Diagnosis> diagnosis = finding.diagnosis) {
    for (Cause& cause : diagnosis->causes) {
      if (!cause.declaration.empty()) cause.declaration = caller.declaration(cause.declaration);
    }
    text += describe(*diagnosis, "  ");
  }
  if (finding.is_cut_short) {
    text += interrupted() ? "  the explanation was interrupted\n"
                          : fmt::format("  the explanation was cut short; for more, raise {}\n",
                                        caller.setting("shrink_budget"));
  }
  if (!finding.passes.empty())
    text +=
        fmt::format("  passes: {}\n", join({finding.passes.begin(), finding.passes.end()}, "; "));
  for (const std::string_view line : split(finding.steering, "\n"))
    text += fmt::format("  then:   {}\n", line);
  return text + fmt::format("  replay: {}\n", caller.replay(finding));
}

}  // namespace kernvet
