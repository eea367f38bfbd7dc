#include "properties/explain/finding.h"

#include <algorithm>

#include "properties/draw/variants.h"
#include "properties/trial/output_ledger.h"
#include "support/error.h"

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
  Reproducer(Finding& finding, Worker& worker, const ShrinkSettings& settings, Seconds timeout)
      : finding_(finding), worker_(worker), settings_(settings), timeout_(timeout) {}

  // If the replay's last call fails in the way that the finding did, and by at least so many
  // allowances, it becomes the finding.
  bool fails(const Replay& replay, bool fresh_process, double least_ratio = 0) {
    if (settings_.is_known(replay.back())) return false;
    if (fresh_process) worker_.stop();
    Trial trial;
    OutputLedger ledger;
    try {
      for (const Descriptor& descriptor : replay) {
        if (trial.failed()) return false;
        trial = execute(worker_, descriptor, timeout_);
        leave_unjudged(trial, settings_.limits.unjudged);
        ledger.enter(descriptor, trial);
      }
    } catch (const InvalidInput&) {  // shrinking took away what a relation needs
      return false;
    }
    examine(trial);
    if (trial.failure != finding_.trial.failure || grossness_of(trial) < least_ratio ||
        (least_ratio > 0 && kind_of(trial) != kind_of(finding_.trial)))
      return false;
    finding_.replay = replay;
    finding_.trial = std::move(trial);
    return true;
  }

  bool repeats(const Replay& replay) {
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      if (fails(replay, true)) return true;
    }
    return false;
  }

 private:
  Finding& finding_;
  Worker& worker_;
  const ShrinkSettings& settings_;
  Seconds timeout_;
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

Trial tried(Worker& worker, const Descriptor& descriptor, const ShrinkSettings& settings) try {
  if (settings.is_known(descriptor)) return {.result = Case(*descriptor.op), .skipped = "known"};
  Trial trial = execute(worker, descriptor, settings.timeout);
  leave_unjudged(trial, settings.limits.unjudged);
  examine(trial);
  return trial;
} catch (const InvalidInput& error) {
  return {.result = Case(*descriptor.op), .skipped = error.what()};
}

void minimize(Finding& finding, Worker& worker, Index failed_call,
              const std::function<Descriptor(Index)>& drawn, const ShrinkSettings& settings) {
  if (settings.budget <= Seconds(0)) return;
  const Finding first = finding;
  // Each step that still hangs costs a whole timeout, so shrinking waits less, and the result is
  // confirmed with the full one.
  const bool hang = first.trial.failure == Failure::hang;
  Reproducer quick(finding, worker, settings,
                   hang ? std::min(settings.timeout, settings.budget / 25) : settings.timeout);
  Reproducer patient(finding, worker, settings, settings.timeout);
  const Clock::time_point deadline = after(settings.budget);
  const bool is_pair = first.replay.size() > 1;  // an output that one case had and the other lacked
  finding.repeats =
      is_pair ? quick.repeats(first.replay) : reproduce(quick, failed_call, drawn, deadline);
  if (!finding.repeats) return;

  const Finding reproduced = hang ? first : finding;
  const auto shrink_from_start = [&](bool fresh_processes) {
    finding = reproduced;
    const auto shrink_on = [&] {
      double least_ratio = 0;
      const Shrunk shrunk =
          shrink(Replay(finding.replay), settings.limits, deadline, [&](const Replay& replay) {
            least_ratio = std::max(least_ratio, least_ratio_after(grossness_of(finding.trial)));
            return quick.fails(replay, fresh_processes, least_ratio);
          });
      finding.shrink_steps += shrunk.steps;
      finding.budget_ran_out = !shrunk.finished;
    };
    shrink_on();
    if (!fresh_processes && !is_pair && amplify(quick, finding, settings.limits, deadline)) {
      ++finding.shrink_steps;
      shrink_on();
    }
  };
  // Starting a process can take seconds, so one is reused unless state turns out to matter.
  const bool stateful = reproduced.replay.size() > 1 && !is_pair;
  shrink_from_start(stateful);
  if (stateful || (finding.shrink_steps > 0 && patient.fails(Replay(finding.replay), true))) return;
  if (hang) {
    finding = first;
  } else {
    shrink_from_start(true);
  }
}

}  // namespace kernvet
