// The check of one op: on every case that is drawn, the kernel's outputs must be within their
// allowances. run.h makes such checks from a user's request.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "properties/draw/coverage.h"
#include "properties/explain/finding.h"
#include "properties/run/reach.h"

namespace kernvet {

// The length of one round of the schedule. `limits` must already be narrowed to the backend's.
Index default_cases(const Op& op, const Limits& limits);

// A run that judged under a tenth of its cases says too little.
inline bool is_enough(Index passed, Index asked) { return 10 * passed >= asked; }

// Every count-th case of a run, from case `index`.
struct Shard {
  static constexpr Index kMost = 1 << 20;
  Index index = 0, count = 1;
};

struct CheckSettings {
  std::uint64_t seed = 0;
  Index cases = 400;
  Seconds budget = Seconds::max();  // for drawing; shrinking has its own
  Seconds timeout{60};              // of one kernel call
  Seconds shrink_budget{20};        // for shrinking and explaining one failure
  Limits limits;
  Shard shard;
  bool measures = false;          // each trial's accuracy
  bool keep_going = false;        // after a failure; see steering.h
  bool has_hollow_cases = false;  // after the others, if the backend takes them; see draw/hollow.h
  int jobs = 1;                   // workers; see crew.h
};

struct CheckResult {
  const Op* op = nullptr;
  Index passed = 0;   // weak cases included
  Index weak = 0;     // no output would have failed as all zeros
  Index telling = 0;  // cases that a gross mistake would have failed
  Index skipped = 0;  // as first drawn
  std::map<std::string, Index> skip_reasons;
  Index nonzero_outputs = 0;
  Index weak_outputs = 0;
  double worst_ratio = 0;  // among the cases that passed
  std::string worst_output;
  std::string worst_case;
  OptionPairs pairs;
  std::vector<Finding> findings;  // one for each distinct fault
  bool interrupted = false, is_replay = false;
  double seconds = 0;
  Index replaced = 0;                // of the skipped cases, those that a later draw stood in for
  Index left_out = 0;                // cases that would have overrun the budget
  std::vector<std::string> refused;  // each case that was too large, and why
  std::string weakness;              // of the first weak case
  Reach reach;
  int untried_variants = 0;                     // after the last case that passed; see CallAccount
  Index elements = 0, undecided = 0;            // of the outputs that passed; see OutputVerdict
  std::vector<std::string> passing_precisions;  // of a user's own op; see tightest.h

  void count(const Descriptor& descriptor, const Trial& trial);  // one that passed or was skipped
  Index cases() const { return passed + skipped - replaced + std::ssize(findings); }
  // Something passed that could have failed. A replay may show that a case of zeros now passes.
  bool conclusive() const { return telling > 0 || (is_replay && passed > 0 && weak == 0); }
  bool ok() const {
    return findings.empty() && reach.lacking.empty() && conclusive() && is_enough(passed, cases());
  }
};

struct Observer {
  std::function<void(const Descriptor&, const Trial&, const CheckResult&)> judged;
  // Is called as soon as a case has failed, before its finding is shrunk or explained.
  std::function<void(const CheckResult&)> failed;
};

// Shrinks and explains the first failure, and stops there unless it is to keep going.
CheckResult check(Worker& worker, const Op& op, const CheckSettings& given,
                  const Observer& observer = {});

// Runs these calls in order, and reports a failure as it is.
CheckResult check_replay(Worker& worker, const Replay& replay, const CheckSettings& settings,
                         const Observer& observer = {});

}  // namespace kernvet
