// A trial is one case, run by a kernel (`execute`) and then judged (`examine`). The two steps are
// separate because kernels run in order on workers, while judging runs on every core.
#pragma once

#include <optional>
#include <string>

#include "properties/judge/accuracy.h"
#include "properties/judge/judge.h"
#include "properties/judge/relations.h"
#include "properties/worker/worker.h"

namespace kernvet {

enum class Failure {
  none,
  wrong_values,
  broken_property,
  damage,
  error,
  crash,
  hang,
  missing_output,
  race
};

struct Trial {
  Case result;  // the inputs, and the outputs if the kernel returned
  Failure failure = Failure::none;
  std::string problem;                 // of any failure but wrong values
  std::optional<std::string> skipped;  // the backend's reason
  Verdict verdict;
  std::vector<Accuracy> accuracy;  // only if it was asked for
  double seconds = 0;
  // The other calls of the descriptor's relation, with their outputs.
  std::optional<Relation> relation;
  std::vector<Case> related;

  Sampling sampling;
  Names withheld;                  // outputs that it was asked for and did not return
  std::vector<std::string> notes;  // the backend's
  bool refused = false;            // skipped by kernvet itself, as too large
  bool is_hollow = false;          // its launches were skimmed, and it has no outputs to judge
  CallAccount account;
  std::string lacking;  // what the emulator could not run, in any call that this trial made
  // If the call changed an earlier call's result: the descriptors from that call's up to this one.
  std::vector<std::string> earlier_cases;

  bool failed() const { return failure != Failure::none; }
  bool returned() const { return !result.stored_outputs().empty(); }
};

struct CallSettings {
  Seconds timeout{60};
  StrideChoices strides;
  Names extras;              // outputs beyond the usual ones
  Names unwanted_gradients;  // not asked of a kernel that uses autograd
  int threads = 0;
  std::optional<std::byte> output_fill;  // what the outputs start as, in place of NaN
  bool unlimited = false;                // call it even on a case that it has not declared
  Sampling sampling;                     // for judging the kernel's variants
  bool runs_every_variant = true;        // or only two, which differ from one shape to the next
};

// Runs the kernel. What the backend declares fills the options that `inputs` leaves unset.
Trial execute(Worker& worker, Case inputs, const CallSettings& settings);
Trial execute(Worker& worker, const Descriptor& descriptor, Seconds timeout,
              bool runs_every_variant = true);
// For a search, which covers a kernel's variants over its cases. It runs them all only if some have
// never run.
Trial execute_in_search(Worker& worker, const Descriptor& descriptor, Seconds timeout);
// The steps from a descriptor to a call, for a caller that changes something in between.
Case inputs_for(const Descriptor& descriptor, const BackendInfo& backend);
CallSettings settings_for(const Descriptor& descriptor, Seconds timeout);
Sampling sampling_of(const Descriptor& descriptor);

// Forgets these outputs, before the trial is examined.
void leave_unjudged(Trial& trial, const std::vector<std::string>& outputs);

// Judges what the kernel returned. Safe on any thread.
void examine(Trial& trial, bool measure = false);
void examine(Trial& trial, const reference::Expectations& expectations, bool measure);

// The case as `execute` lays it out, for a caller that only times it.
std::unique_ptr<PlacedCase> place_for(const Worker& worker, const Case& inputs,
                                      const StrideChoices& strides);

// value, non_finite, memory, race, missing_output, exception, crash or hang.
std::string_view kind_of(const Trial& failed);
// The largest error/allowance; 1 for errors that fail only together, and infinite for other faults.
double grossness_of(const Trial& failed);

bool has_empty_operand(const Case& call);

// Says what went wrong, in indented lines.
std::string describe(const Trial& trial, std::string_view indent);

}  // namespace kernvet
