#include <algorithm>

#include "cli/commands.h"
#include "properties/faults/hunt.h"
#include "properties/faults/usual_practice.h"
#include "properties/run/text.h"
#include "reference/spec/checks.h"
#include "support/interrupt.h"

namespace kernvet::cli {
namespace {

using faults::Fault;
using faults::kUsualRules;

std::vector<const Fault*> chosen_faults(const std::vector<std::string>& filters) {
  const auto matches = [](const Fault& fault, const std::string& filter) {
    return fault.name.find(filter) != std::string_view::npos || fault.kind == filter;
  };
  for (const std::string& filter : filters) {
    if (std::ranges::none_of(faults::catalogue(),
                             [&](const Fault& fault) { return matches(fault, filter); })) {
      reject("no fault matches {}; --list names them all", in_quotes(filter));
    }
  }
  std::vector<const Fault*> chosen;
  for (const Fault& fault : faults::catalogue()) {
    if (filters.empty() || std::ranges::any_of(filters, [&](const std::string& filter) {
          return matches(fault, filter);
        })) {
      chosen.push_back(&fault);
    }
  }
  return chosen;
}

class Scoreboard {
 public:
  explicit Scoreboard(const FaultsArguments& arguments)
      : arguments_(arguments), seed_(parse_seed("--seed", arguments.seed)) {
    fmt::print("seed {}\n", seed_);
  }

  void hunt(const Fault& fault, DType dtype) {
    Worker worker(faults::backend_of(fault));
    std::optional<Finding> shown;
    std::map<std::string, Index> causes;  // and on how many seeds each was named
    Index caught = 0, most_cases = 0;
    for (Index run = 0; run < arguments_.seeds; ++run) {
      CheckSettings settings = faults::hunt_settings(fault, dtype, seed_ + run);
      if (arguments_.quick) settings.shrink_budget = Seconds(0);
      worker.stop();
      const CheckResult result = check(worker, fault.op(), settings);
      if (result.interrupted) throw Interrupted();
      most_cases = std::max(most_cases, result.cases());
      for (const Finding& finding : result.findings) {
        ++caught;
        for (const std::string& cause : finding.cause_names()) ++causes[cause];
        if (!shown) shown = finding;
      }
    }
    ++tried_;
    caught_ += caught == arguments_.seeds ? 1 : 0;
    const std::string seeds =
        arguments_.seeds > 1 ? fmt::format(" on {} of {} seeds,", caught, arguments_.seeds) : "";
    fmt::print("  {} {} ({}){} {} {}{}\n", caught == arguments_.seeds ? "caught" : "MISSED",
               fault.name, name_of(dtype), seeds, arguments_.seeds > 1 ? "within" : "after",
               counted(most_cases, "case"),
               arguments_.quick ? "" : score_usual_practice(worker, fault, dtype));
    if (!shown || arguments_.quick) return;
    fmt::print("           {}\n", to_string(shown->replay));
    for (const auto& [cause, count] : causes) {
      (cause == fault.cause ? named_ : misnamed_) += count;
      fmt::print("           {}: {}{}\n", cause == fault.cause ? "cause" : "WRONG CAUSE", cause,
                 arguments_.seeds > 1 ? fmt::format(", on {}", counted(count, "seed")) : "");
    }
  }

  Exit finish() const {
    if (tried_ == 0)
      throw Unsupported("none of these faults is larger than a rounding of this type");
    fmt::print("\n{:<10} {:>10}  {}\n{:<10} {:>10}\n", "rule", "caught",
               "false alarms on the sound kernel", "kernvet",
               fmt::format("{} of {}", caught_, tried_));
    for (std::size_t rule = 0; rule < kUsualRules.size() && !arguments_.quick; ++rule) {
      fmt::print("{:<10} {:>10}  {} of {} friendly cases{}\n", kUsualRules[rule],
                 fmt::format("{} of {}", usual_caught_[rule], tried_), usual_.false_alarms()[rule],
                 usual_.sound_cases(),
                 arguments_.own_cases
                     ? fmt::format("; catches {} on kernvet's cases", own_caught_[rule])
                     : "");
    }
    if (!arguments_.quick) {
      fmt::print("\nthe cause was named in {} of {}, and a wrong one in {}\n", named_,
                 counted(tried_ * arguments_.seeds, "run"), misnamed_);
    }
    return caught_ == tried_ && misnamed_ == 0 ? Exit::passed : Exit::failed;
  }

 private:
  using Counts = std::array<Index, kUsualRules.size()>;

  static std::string score(const faults::RuleResults& results, Counts& caught) {
    Names missed;
    for (std::size_t rule = 0; rule < results.size(); ++rule) {
      caught[rule] += results[rule] ? 1 : 0;
      if (!results[rule]) missed.push_back(kUsualRules[rule]);
    }
    return missed.empty() ? "the usual rules catch it too" : "missed by " + join(missed);
  }

  std::string score_usual_practice(Worker& worker, const Fault& fault, DType dtype) {
    worker.stop();
    std::string text = "; " + score(usual_.catches(worker, fault.op(), dtype), usual_caught_);
    if (!arguments_.own_cases) return text;
    worker.stop();
    return text + "; on kernvet's cases, " +
           score(usual_.catches_within(worker, fault.op(),
                                       faults::hunt_settings(fault, dtype, seed_)),
                 own_caught_);
  }

  const FaultsArguments& arguments_;
  std::uint64_t seed_;
  faults::UsualPractice usual_;
  Index tried_ = 0, caught_ = 0, named_ = 0, misnamed_ = 0;
  Counts usual_caught_{}, own_caught_{};
};

}  // namespace

Exit faults_command(const FaultsArguments& arguments) {
  const std::vector<const Fault*> chosen = chosen_faults(arguments.filters);
  if (arguments.list) {
    for (const Fault* fault : chosen) fmt::print("{:<22} {}\n", fault->kind, fault->name);
    return Exit::passed;
  }
  if (arguments.seeds < 1) reject("--seeds is {}, expected at least 1", arguments.seeds);
  std::vector<DType> dtypes;
  for (const std::string& name : arguments.dtypes) {
    const Names known{"f32", "f16", "bf16"};
    if (!contains(known, name)) reject_unknown("dtype", name, known);
    dtypes.push_back(dtype_named(name).value());
  }
  catch_interrupts();
  Scoreboard scores(arguments);
  std::string_view kind;
  for (const Fault* fault : chosen) {
    if (kind != fault->kind) fmt::print("{}\n", fault->kind);
    kind = fault->kind;
    for (const DType dtype : dtypes) {
      if (faults::applies(*fault, dtype)) scores.hunt(*fault, dtype);
    }
  }
  return scores.finish();
}

}  // namespace kernvet::cli
