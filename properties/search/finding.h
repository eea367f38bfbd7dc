// From a failure met during a run to the smallest replay that shows it in a fresh process.
#pragma once

#include <functional>
#include <string>

#include "properties/diagnosis/diagnosis.h"
#include "properties/search/shrink.h"
#include "properties/search/trial.h"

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
};

struct ShrinkSettings {
  const Limits& limits;
  Seconds timeout;
  Seconds budget;
};

// `drawn(i)` is the run's i-th call. The finding is kept up to date, so an interrupt loses nothing.
void minimize(Finding& finding, Worker& worker, Index failed_call,
              const std::function<Descriptor(Index)>& drawn, const ShrinkSettings& settings);

}  // namespace kernvet
