#include "properties/explain/finding.h"

#include <algorithm>

#include "properties/draw/variants.h"
#include "properties/trial/output_ledger.h"
#include "support/error.h"
#include "support/interrupt.h"

namespace kernvet {
namespace {

constexpr int kAttempts = 3;    // a race may need more than one
constexpr double kGross = 100;  // allowances; nobody takes such an error for a false alarm

// The least error, in allowances, that a shrunk case must keep. It stops a gross error from being
// traded for a marginal one.
double least_ratio_after(double ratio) {
  return std::max(std::min(ratio / 2, kGross / 10), std::min(ratio / 4, kGross));
}

class Reproducer {
 public:
  Reproducer(Finding& finding, Worker& worker, ShrinkSettings settings)
      : finding_(finding), worker_(worker), settings_(std::move(settings)) {}

  // If the replay's last call fails in the way that the finding did, and by at least so many
  // allowances, it becomes the finding.
  bool fails(const Replay& replay, bool fresh_process, double least_ratio = 0) {
    if (settings_.is_known(replay.back())) return false;
    if (fresh_process) worker_.stop();
    worker_.forget_results();
    Trial trial;
    std::size_t calls = 0;
    try {
      trial = tried_in_time(settings_, [&](Seconds timeout) {
        Trial last;
        OutputLedger ledger;
        for (; calls < replay.size() && !last.failed(); ++calls) {
          stop_if_past(settings_.deadline);
          last = execute(worker_, replay[calls], timeout);
          leave_unjudged(last, settings_.limits.unjudged);
          ledger.enter(replay[calls], last);
        }
        return last;
      });
    } catch (const InvalidInput&) {  // shrinking took away what a relation needs
      return false;
    }
    if (calls < replay.size() || trial.failure != finding_.trial.failure) {
      if (other_outcome.empty())
        other_outcome = trial.skipped ? "    it was skipped: " + *trial.skipped + "\n"
                                      : describe(trial, "    ");
      return false;
    }
    if (grossness_of(trial) < least_ratio ||
        (least_ratio > 0 && kind_of(trial) != kind_of(finding_.trial)))
      return false;
    finding_.replay = replay;
    finding_.trial = std::move(trial);
    return true;
  }

  bool repeats(const Replay& replay) {
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      const Clock::time_point start = Clock::now();
      if (!fails(replay, true)) continue;
      fresh_run = Clock::now() - start;
      return true;
    }
    return false;
  }

  Clock::duration fresh_run{};  // how long the replay that repeated took
  std::string other_outcome;    // of the first replay that neither passed nor failed as the finding

 private:
  Finding& finding_;
  Worker& worker_;
  ShrinkSettings settings_;
};

// Tries the failing case alone, and then after more and more of the cases that came before it.
bool reproduce(Reproducer& reproducer, Index index, const std::function<Descriptor(Index)>& drawn,
               Clock::time_point deadline) {
  for (Index earlier = 0;; earlier = std::min(4 * earlier + 1, index)) {
    Replay replay;
    for (Index i = index - earlier; i <= index; ++i) replay.push_back(drawn(i));
    if (reproducer.repeats(replay)) return true;
    if (earlier == index || Clock::now() >= deadline) return false;
  }
}

// Tries the same sizes with other values, which may give a far larger error.
bool amplify(Reproducer& reproducer, const Finding& finding, const Limits& limits,
             Clock::time_point deadline) {
  constexpr double kWorthIt = 8;
  bool changed = false;
  for (const Descriptor& other : other_values_for(finding.replay.back(), limits)) {
    const double ratio = grossness_of(finding.trial);
    if (ratio >= kGross || Clock::now() >= deadline) break;
    changed = reproducer.fails({other}, false, kWorthIt * ratio) || changed;
  }
  return changed;
}

}  // namespace

std::vector<std::string> Finding::cause_names() const {
  std::vector<std::string> names;
  if (!diagnosis) return names;
  for (const Cause& cause : diagnosis->causes) names.push_back(cause.name);
  return names;
}

Trial tried_in_time(const ShrinkSettings& settings, const std::function<Trial(Seconds)>& execute) {
  constexpr Seconds kGrace{2};  // for a call that starts just before the deadline
  stop_if_past(settings.deadline);
  const Seconds timeout = std::min(settings.timeout, settings.time_left() + kGrace);
  Trial trial = execute(timeout);
  if (trial.failure == Failure::hang && timeout < settings.timeout) throw OutOfTime();
  if (trial.returned()) stop_if_past(settings.deadline);
  leave_unjudged(trial, settings.limits.unjudged);
  examine(trial);
  return trial;
}

Trial tried(Worker& worker, const Descriptor& descriptor, const ShrinkSettings& settings) try {
  if (settings.is_known(descriptor)) return {.result = Case(*descriptor.op), .skipped = "known"};
  worker.forget_results();
  return tried_in_time(settings,
                       [&](Seconds timeout) { return execute(worker, descriptor, timeout); });
} catch (const InvalidInput& error) {
  return {.result = Case(*descriptor.op), .skipped = error.what()};
}

void minimize(Finding& finding, Worker& worker, Index failed_call,
              const std::function<Descriptor(Index)>& drawn, const ShrinkSettings& settings) try {
  if (settings.budget <= Seconds(0)) return;
  const Finding first = finding;
  // Each step that still hangs costs a whole timeout, so shrinking waits less. The result is
  // confirmed with the full timeout, whatever the budget, or its replay might only be slow.
  const bool hang = first.trial.failure == Failure::hang;
  ShrinkSettings hurried = settings, unhurried = settings;
  if (hang) {
    hurried.timeout = std::min(settings.timeout, settings.budget / 25);
    unhurried.deadline = Clock::time_point::max();
  }
  Reproducer quick(finding, worker, hurried), patient(finding, worker, unhurried);
  Clock::time_point deadline = settings.after_share(0.6);
  // Some failures name the earlier cases that they need, such as one whose result was overwritten.
  const bool is_whole_story = first.replay.size() > 1 && quick.repeats(first.replay);
  if (!is_whole_story && !reproduce(quick, failed_call, drawn, settings.after_share(0.75))) {
    finding.other_outcome = quick.other_outcome;
    finding.repeat =
        quick.other_outcome.empty() ? Finding::Repeat::passed : Finding::Repeat::differed;
    return;
  }

  deadline -= quick.fresh_run;  // the shrunk case will need such a run too
  const Finding reproduced = hang ? first : finding;
  const auto shrink_from_start = [&](bool fresh_processes) {
    finding = reproduced;
    finding.repeat = Finding::Repeat::failed;
    const auto shrink_on = [&] {
      double least_ratio = 0;
      finding.budget_ran_out =
          !shrink(Replay(finding.replay), settings.limits, deadline, [&](const Replay& replay) {
            least_ratio = std::max(least_ratio, least_ratio_after(grossness_of(finding.trial)));
            const bool fails = quick.fails(replay, fresh_processes, least_ratio);
            finding.shrink_steps += fails ? 1 : 0;
            return fails;
          });
    };
    shrink_on();
    if (!fresh_processes && !is_whole_story && amplify(quick, finding, settings.limits, deadline)) {
      ++finding.shrink_steps;
      shrink_on();
    }
  };
  // Starting a process can take seconds, so one is reused unless state turns out to matter.
  const bool stateful = reproduced.replay.size() > 1 && !is_whole_story;
  shrink_from_start(stateful);
  if (stateful || (finding.shrink_steps == 0 && finding.budget_ran_out && !hang)) return;
  if (finding.shrink_steps > 0 && patient.fails(Replay(finding.replay), true)) return;
  if (hang) {
    finding = first;
    finding.repeat = Finding::Repeat::failed;
  } else {
    deadline = settings.after_share(0.5);
    shrink_from_start(true);
  }
} catch (const OutOfTime&) {
  finding.budget_ran_out = true;
}

}  // namespace kernvet
