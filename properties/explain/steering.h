// Keeps a run clear of the faults that it has found, so that it can find others. In order of
// preference, it declares a finding's remedy; leaves out the cases that have all of its features;
// or stops judging the outputs that are wrong in nearly every case.
#pragma once

#include "properties/draw/schedule.h"
#include "properties/explain/features.h"

namespace kernvet {

class Steering {
 public:
  explicit Steering(Limits limits) : limits_(std::move(limits)) {}

  const Limits& limits() const { return limits_; }
  // Whether the case has all the features of some fault. Faults are numbered by the caller.
  bool is_known(const Descriptor& descriptor, Index except_fault = -1) const;
  // Case `index`, drawn again without one feature of each fault that it would show.
  std::optional<Descriptor> at(const Schedule& schedule, Index index, Index attempt) const;

  // Returns whether the run can go on, and says how or why not in `finding.steering`.
  bool steer_round(Finding& finding, const std::vector<Feature>& features, Index fault);

 private:
  struct Region {
    Index fault;
    std::vector<Feature> features;

    bool holds(const Descriptor& descriptor) const;
  };

  Limits limits_;
  std::vector<Region> regions_;
};

// The remedy to declare for the rest of the run; null if there is none.
const Remedy* remedy_for(const Finding& finding);

// Two findings with the same signature, or the same cause, are one fault.
std::string signature_of(const Finding& finding, const std::vector<Feature>& features);

}  // namespace kernvet
