// Kernels run on workers, while their results are judged on every core.
#pragma once

#include <algorithm>
#include <deque>
#include <future>

#include "properties/draw/fitting.h"
#include "properties/op/own_op.h"
#include "properties/trial/trial.h"
#include "reference/numerics/parallel.h"
#include "support/machine.h"

namespace kernvet {

struct Drawn {
  Descriptor descriptor;
  Trial trial;
  Index index = 0;  // of the case in the schedule
  int worker = 0;
  Index call = 0;  // its place among that worker's calls
  Seconds taken{};
  Seconds predicted{};
  std::vector<Descriptor> earlier;  // the cases that its failure is known to need
  // The case as it was first drawn, if the kernel skipped that and this is its replacement.
  std::optional<std::pair<Descriptor, Trial>> first_draw;
};

// Judges trials on other threads, and hands them back in the order they came.
class Judges {
 public:
  void add(Drawn drawn, bool measure) {
    const double bytes = effort_of(drawn.descriptor).bytes;
    bytes_ += bytes;
    waiting_ += drawn.predicted;
    const bool alone = bytes > kMostWaitingBytes / 4;
    pending_.push_back(
        std::async(std::launch::async, [measure, alone, drawn = std::move(drawn)]() mutable {
          const Clock::time_point start = Clock::now();
          if (!alone) reference::use_one_thread_here();
          examine(drawn.trial, measure);
          drawn.taken += Clock::now() - start;
          return std::move(drawn);
        }));
  }
  bool empty() const { return pending_.empty(); }
  bool has_verdict() const {
    return !empty() && pending_.front().wait_for(Seconds(0)) == std::future_status::ready;
  }
  Seconds waiting() const { return waiting_ / thread_count(); }
  // Several trials wait for each core, so that one slow case does not leave the other cores idle.
  // The reference of a user's own op takes one case at a time, so slow cases that waited for it
  // would only hold up the report of an earlier one's failure.
  bool have_room_for(const Descriptor& descriptor) const {
    if (as_own(*descriptor.op) != nullptr && last_taken_ > kSlowCase) return empty();
    return empty() || (std::ssize(pending_) < std::min(4 * thread_count(), 64) &&
                       bytes_ + effort_of(descriptor).bytes < kMostWaitingBytes);
  }
  Drawn next() {
    Drawn judged = pending_.front().get();
    pending_.pop_front();
    bytes_ -= effort_of(judged.descriptor).bytes;
    waiting_ -= judged.predicted;
    last_taken_ = judged.taken;
    return judged;
  }

 private:
  static constexpr double kMostWaitingBytes = 6e8;
  static constexpr Seconds kSlowCase{1};

  std::deque<std::future<Drawn>> pending_;
  double bytes_ = 0;
  Seconds waiting_{};
  Seconds last_taken_ = Seconds::max();
};

}  // namespace kernvet
