// Keeps a run to its budget, by leaving out the cases that would overrun it.
#pragma once

#include <map>

#include "properties/draw/fitting.h"
#include "properties/worker/channel.h"

namespace kernvet {

class Pace {
 public:
  explicit Pace(Seconds budget) : deadline_(after(budget)), grace_(budget / 10) {}

  bool is_over() const { return Clock::now() >= deadline_; }

  // `waiting` is the time that the cases before it still need.
  bool has_time_for(const Descriptor& descriptor, Seconds waiting) const {
    return predicted(descriptor) + waiting - grace_ <= deadline_ - Clock::now();
  }

  // Predicts from the speed of the largest case so far in the same type, since a kernel's speed
  // varies by type.
  Seconds predicted(const Descriptor& descriptor) const {
    const auto at_rate_of = [&](const Timing& known) {
      return known.taken * (work_of(descriptor) / known.work);
    };
    if (const auto own = largest_.find(descriptor.dtype()); own != largest_.end())
      return at_rate_of(own->second);
    Seconds longest(1e-9 * work_of(descriptor));
    for (const auto& [dtype, known] : largest_) longest = std::max(longest, at_rate_of(known));
    return longest;
  }

  void record(const Descriptor& descriptor, Seconds taken) {
    // The time of a tiny case is all overhead.
    const double work = std::max(work_of(descriptor), 1e6);
    Timing& largest = largest_[descriptor.dtype()];
    if (work >= largest.work) largest = {work, taken};
  }

 private:
  struct Timing {
    double work = 0;
    Seconds taken{};
  };

  Clock::time_point deadline_;
  Seconds grace_;
  std::map<DType, Timing> largest_;
};

}  // namespace kernvet
