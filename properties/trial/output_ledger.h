// A kernel need not return every output. But one that returns an output in some cases and not in
// others would have only its easy cases judged.
#pragma once

#include <map>
#include <optional>

#include "properties/trial/trial.h"

namespace kernvet {

class OutputLedger {
 public:
  // Fails the trial if it returned an output that an earlier case left out, or the reverse. It then
  // returns that earlier case.
  std::optional<Descriptor> enter(const Descriptor& descriptor, Trial& trial);

 private:
  using ByOutput = std::map<std::pair<const Op*, std::string>, Descriptor>;
  ByOutput returned_, withheld_;
};

}  // namespace kernvet
