// A finding is a failure, reduced to the smallest replay that shows it in a fresh process.
#pragma once

#include <functional>
#include <string>

#include "properties/diagnosis/diagnosis.h"
#include "properties/explain/shrink.h"
#include "properties/trial/trial.h"

namespace kernvet {

struct Finding {
  // What became of the case when it was run again, in a fresh process.
  enum class Repeat : std::uint8_t { untried, failed, passed, differed };

  Replay replay;
  Trial trial;      // of the replay's last call
  Index index = 0;  // of the case that first failed
  int shrink_steps = 0;
  bool budget_ran_out = false;
  std::optional<Diagnosis> diagnosis;  // of wrong values
  std::vector<std::string> passes;     // changes to the case that make it pass
  Repeat repeat = Repeat::untried;
  std::string other_outcome;  // if it differed, in indented lines
  Descriptor first_case;      // as it was met, before it was shrunk
  Trial first_trial;
  std::string steering;       // under keep_going, how the run kept clear of it afterwards
  bool is_cut_short = false;  // the budget or an interrupt ended its explanation
  Seconds time_left{};        // of its budget

  bool repeats() const { return repeat == Repeat::untried || repeat == Repeat::failed; }
  std::string_view kind() const { return repeat == Repeat::passed ? "race" : kind_of(trial); }
  std::vector<std::string> cause_names() const;
};

struct ShrinkSettings {
  const Limits& limits;
  Seconds timeout;
  Seconds budget;
  Clock::time_point deadline;  // at which the budget ends
  // Whether a case would fail because of an earlier finding.
  std::function<bool(const Descriptor&)> is_known = [](const Descriptor&) { return false; };

  Seconds time_left() const { return deadline - Clock::now(); }
  // The end of a stage that may take this share of the time that is left.
  Clock::time_point after_share(double share) const { return after(share * time_left()); }
};

// Makes a kernel's calls through `execute`, which gets their timeout, and judges them. Past the
// deadline it starts neither step, and throws OutOfTime.
Trial tried_in_time(const ShrinkSettings& settings, const std::function<Trial(Seconds)>& execute);

// Runs and judges one more case. One that is invalid, or that an earlier finding accounts for,
// comes back as skipped. Throws OutOfTime.
Trial tried(Worker& worker, const Descriptor& descriptor, const ShrinkSettings& settings);

// Shrinks the finding. `drawn(i)` is the run's i-th call. The finding is kept up to date, so an
// interrupt loses nothing. It leaves about half of the budget for explaining.
void minimize(Finding& finding, Worker& worker, Index failed_call,
              const std::function<Descriptor(Index)>& drawn, const ShrinkSettings& settings);

}  // namespace kernvet
