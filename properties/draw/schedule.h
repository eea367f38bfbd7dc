// Which case comes when. A run repeats one round of cases, in which four kinds are evenly mixed:
//
//   random   awkward sizes, with every option, value family and layout
//   classes  every combination of the axes' size classes, in each type
//   real     real models' sizes, and each axis past every power of two, in each type
//   repeats  the case before again, with new data or with one setting changed, for stale state
//
// Case i depends on the seed, i and the limits alone.
#pragma once

#include <string>
#include <vector>

#include "properties/draw/draw.h"

namespace kernvet {

class Schedule {
 public:
  // Throws InvalidInput if the limits contradict each other.
  Schedule(const Op& op, Limits limits, std::uint64_t seed);

  Index round() const { return std::ssize(slots_); }  // the cases of a default run
  // Case `index`. An `attempt` above 0 draws a replacement, for when the kernel skips the case.
  Descriptor at(Index index, Index attempt = 0) const { return at(index, attempt, limits_); }
  // The same case, under limits that are narrower than the schedule's own.
  Descriptor at(Index index, Index attempt, const Limits& limits) const;
  // A dense case with these sizes, whatever it would cost; see hollow.h.
  Descriptor hollow(const std::string& recipe, Index index) const;
  // Whether the case is the one before it again, and so must follow it on the same worker.
  bool repeats(Index index) const { return slots_[index % round()].repeats; }
  const Limits& limits() const { return limits_; }

 private:
  struct Slot {
    std::string recipe;  // empty for a random case
    bool is_real = false;
    bool repeats = false;
    bool is_hollow = false;
    std::string change;  // of a repeat; empty for new data and strides alone
  };

  void mix(const std::vector<std::vector<Slot>>& kinds);
  Descriptor drawn(const Slot& slot, const Draw::Key& key, const Limits& given) const;

  const Op& op_;
  Limits limits_;
  std::uint64_t seed_;
  std::vector<Slot> slots_;
};

}  // namespace kernvet
