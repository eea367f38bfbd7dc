#include "properties/search/finding.h"

#include <algorithm>

#include "properties/search/output_ledger.h"
#include "support/error.h"

namespace kernvet {
namespace {

constexpr int kAttempts = 3;  // a race may need more than one

class Reproducer {
 public:
  Reproducer(Finding& finding, Worker& worker, Seconds timeout)
      : finding_(finding), worker_(worker), timeout_(timeout) {}

  // If the replay's last call fails in the way that the finding did, it becomes the finding.
  bool fails(const Replay& replay, bool fresh_process) {
    if (fresh_process) worker_.stop();
    Trial trial;
    OutputLedger ledger;
    try {
      for (const Descriptor& descriptor : replay) {
        if (trial.failed()) return false;
        trial = execute(worker_, descriptor, timeout_);
        ledger.enter(descriptor, trial);
      }
    } catch (const InvalidInput&) {  // shrinking made the sizes disagree
      return false;
    }
    examine(trial);
    if (trial.failure != finding_.trial.failure) return false;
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
  Seconds timeout_;
};

// The failing case alone, or failing that, after ever more of the cases that came before it.
bool reproduce(Reproducer& reproducer, Index index, const std::function<Descriptor(Index)>& drawn,
               Clock::time_point deadline) {
  for (Index earlier = 0;; earlier = std::min(4 * earlier + 1, index)) {
    Replay replay;
    for (Index i = index - earlier; i <= index; ++i) replay.push_back(drawn(i));
    if (reproducer.repeats(replay)) return true;
    if (earlier == index || Clock::now() >= deadline) return false;
  }
}

}  // namespace

void minimize(Finding& finding, Worker& worker, Index failed_call,
              const std::function<Descriptor(Index)>& drawn, const ShrinkSettings& settings) {
  if (settings.budget <= Seconds(0)) return;
  const Finding first = finding;
  // Each step that still hangs costs a whole timeout, so shrinking waits less, and the result is
  // confirmed with the full one.
  const bool hang = first.trial.failure == Failure::hang;
  Reproducer quick(finding, worker,
                   hang ? std::min(settings.timeout, settings.budget / 25) : settings.timeout);
  Reproducer patient(finding, worker, settings.timeout);
  const Clock::time_point deadline = after(settings.budget);
  const bool is_pair = first.replay.size() > 1;  // an output that one case had and the other lacked
  finding.repeats =
      is_pair ? quick.repeats(first.replay) : reproduce(quick, failed_call, drawn, deadline);
  if (!finding.repeats) return;

  const Finding reproduced = hang ? first : finding;
  const auto shrink_from_start = [&](bool fresh_processes) {
    finding = reproduced;
    const Shrunk shrunk =
        shrink(reproduced.replay, settings.limits, deadline,
               [&](const Replay& replay) { return quick.fails(replay, fresh_processes); });
    finding.shrink_steps = shrunk.steps;
    finding.budget_ran_out = !shrunk.finished;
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
