// A finding is a failure, reduced to the smallest replay that shows it in a fresh process.
#pragma once

#include <functional>
#include <string>

#include "properties/diagnosis/diagnosis.h"
#include "properties/explain/shrink.h"
#include "properties/trial/trial.h"

namespace kernvet {

struct Finding {
  Replay replay;
  Trial trial;      // of the replay's last call
  Index index = 0;  // of the case that first failed
  int shrink_steps = 0;
  bool budget_ran_out = false;
  std::optional<Diagnosis> diagnosis;  // of wrong values
  std::vector<std::string> passes;     // changes to the case that make it pass
  bool repeats = true;                 // false: it failed once, and not again in a fresh process
  Descriptor first_case;               // as it was met, before it was shrunk
  Trial first_trial;
  std::string steering;  // under keep_going, how the run kept clear of it afterwards

  std::string_view kind() const { return repeats ? kind_of(trial) : "race"; }
  std::vector<std::string> cause_names() const;
};

struct ShrinkSettings {
  const Limits& limits;
  Seconds timeout;
  Seconds budget;
  // Whether a case would fail because of an earlier finding.
  std::function<bool(const Descriptor&)> is_known = [](const Descriptor&) { return false; };
};

// Runs and judges one more case. One that is invalid, or that an earlier finding accounts for,
// comes back as skipped.
Trial tried(Worker& worker, const Descriptor& descriptor, const ShrinkSettings& settings);

// Shrinks the finding. `drawn(i)` is the run's i-th call. The finding is kept up to date, so an
// interrupt loses nothing.
void minimize(Finding& finding, Worker& worker, Index failed_call,
              const std::function<Descriptor(Index)>& drawn, const ShrinkSettings& settings);

}  // namespace kernvet
