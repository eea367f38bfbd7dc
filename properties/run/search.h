// Draws a run's cases in order, has the kernel called on each, and takes their verdicts until one
// fails. Kernels and judges work at the same time, but results are counted in the order of the
// schedule, so a run's outcome does not depend on their timing.
#pragma once

#include <mutex>
#include <optional>

#include "properties/explain/steering.h"
#include "properties/run/check.h"
#include "properties/run/pace.h"
#include "properties/trial/crew.h"
#include "properties/trial/judges.h"
#include "properties/trial/output_ledger.h"

namespace kernvet {

class Search {
 public:
  // Every case that does not fail is counted in `result`.
  Search(Worker& worker, const CheckSettings& settings, const Observer& observer,
         const Steering& steering, CheckResult& result);

  // Runs the cases from `first` on. Those after the failure are dropped, even if they have run.
  std::optional<Drawn> next_failure(Index first);

  // The case of the i-th call made by the worker that ran `drawn`.
  Descriptor call(const Drawn& drawn, Index i);

 private:
  std::optional<Descriptor> draw(CallId id);
  std::optional<Drawn> search_from(Index first);
  void start_ahead(Index index);
  bool skips_nearly_everything() const { return calls_ > 200 + 12 * taken_; }
  Drawn run(Index index, const Descriptor& first);
  void record_time(const Drawn& drawn);
  std::optional<Drawn> take_verdict();

  const CheckSettings& settings_;
  const Observer& observer_;
  const Steering& steering_;
  CheckResult& result_;
  Schedule schedule_;
  Pace pace_;
  Judges judges_;
  OutputLedger ledger_;
  Index calls_ = 0;
  Index taken_ = 0;      // the calls that the kernel did not skip
  Index unstarted_ = 0;  // the first case that the crew has not been given
  std::mutex drawing_;   // RapidCheck's state is global
  Crew crew_;            // last, since its threads use the others
};

}  // namespace kernvet
