#include "properties/search/check.h"

#include <algorithm>
#include <deque>
#include <future>
#include <thread>

#include "optimized/cpu/runtime.h"
#include "properties/search/explain.h"
#include "properties/search/interrupt.h"
#include "properties/search/narrow.h"
#include "reference/parallel.h"

namespace kernvet {
namespace {

void count_pass(const Descriptor& descriptor, const Trial& trial, CheckResult& result) {
  if (trial.skipped) {
    ++result.skipped;
    ++result.skip_reasons[*trial.skipped];
    return;
  }
  ++result.passed;
  add_pairs(descriptor, result.pairs);
  result.weak += trial.verdict.weak() ? 1 : 0;
  result.telling += trial.verdict.telling() ? 1 : 0;
  for (const OutputVerdict& output : trial.verdict.outputs) {
    result.nonzero_outputs += output.zero ? 0 : 1;
    result.weak_outputs += output.weak ? 1 : 0;
    if (output.ratio > result.worst_ratio) {
      result.worst_ratio = output.ratio;
      result.worst_output = output.name;
      result.worst_case = to_string(descriptor);
    }
  }
}

// Judges trials on other threads, and hands them back in the order they came.
class Judges {
 public:
  struct Judged {
    Descriptor descriptor;
    Trial trial;
  };

  void add(const Descriptor& descriptor, Trial trial, bool measure) {
    pending_.push_back(
        std::async(std::launch::async, [descriptor, measure, trial = std::move(trial)]() mutable {
          reference::use_one_thread_here();
          examine(trial, measure);
          return Judged{descriptor, std::move(trial)};
        }));
  }
  bool empty() const { return pending_.empty(); }
  // Several to a core, so that one slow case does not idle the others.
  bool full() const { return std::ssize(pending_) >= std::min(4 * cpu::threads(), 64); }
  Judged next() {
    Judged judged = pending_.front().get();
    pending_.pop_front();
    return judged;
  }

 private:
  std::deque<std::future<Judged>> pending_;
};

Index in_whole_run(const CheckSettings& settings, Index own_case) {
  return own_case * settings.shard.count + settings.shard.index;
}

// Returns the first trial that fails.
std::optional<Trial> search(Worker& worker, const CheckSettings& settings, const Observer& observer,
                            CheckResult& result) {
  const Clock::time_point deadline = after(settings.budget);
  Judges judges;
  Index drawn = 0;
  bool drawing = true;
  while (true) {
    drawing = drawing && in_whole_run(settings, drawn) < settings.cases &&
              (drawn == 0 || Clock::now() < deadline);
    // Large cases go one at a time, to bound memory.
    if (drawing && (settings.limits.large ? judges.empty() : !judges.full())) {
      const Descriptor descriptor =
          draw_case(*result.op, settings.limits, settings.seed, in_whole_run(settings, drawn++));
      Trial trial = execute(worker, descriptor, settings.timeout);
      drawing = !trial.failed();
      judges.add(descriptor, std::move(trial), settings.measures);
      continue;
    }
    if (judges.empty()) return std::nullopt;
    const Judges::Judged judged = judges.next();
    if (!judged.trial.failed()) count_pass(judged.descriptor, judged.trial, result);
    if (observer.judged) observer.judged(judged.descriptor, judged.trial, result);
    if (judged.trial.failed()) return judged.trial;
  }
}

}  // namespace

CheckResult check(Worker& worker, const Op& op, const CheckSettings& given,
                  const Observer& observer) {
  CheckSettings settings = given;
  settings.limits = narrowed(given.limits, op, worker.info());
  const Clock::time_point start = Clock::now();
  CheckResult result{&op};
  try {
    if (const std::optional<Trial> failed = search(worker, settings, observer, result)) {
      const Index index = result.cases();
      const auto drawn = [&](Index i) {
        return draw_case(op, settings.limits, settings.seed, in_whole_run(settings, i));
      };
      result.finding = Finding{.replay = {drawn(index)}, .trial = *failed, .index = index};
      result.first_failure = *failed;
      result.first_failure_case = to_string(drawn(index));
      if (observer.shrinking) observer.shrinking();
      const ShrinkSettings shrinking{settings.limits, settings.timeout, settings.shrink_budget};
      minimize(*result.finding, worker, drawn, shrinking);
      explain(*result.finding, *failed, worker, drawn, shrinking);
    }
  } catch (const Interrupted&) {
    result.interrupted = true;
  }
  result.seconds = Seconds(Clock::now() - start).count();
  return result;
}

CheckResult check_replay(Worker& worker, const Replay& replay, const CheckSettings& settings,
                         const Observer& observer) {
  const Clock::time_point start = Clock::now();
  CheckResult result{replay.back().op};
  Replay done;
  for (const Descriptor& descriptor : replay) {
    done.push_back(descriptor);
    Trial trial = execute(worker, descriptor, settings.timeout);
    examine(trial);
    if (!trial.failed()) count_pass(descriptor, trial, result);
    if (observer.judged) observer.judged(descriptor, trial, result);
    if (trial.failed()) {
      result.finding = Finding{.replay = done, .trial = trial, .index = std::ssize(done) - 1};
      result.first_failure = trial;
      result.first_failure_case = to_string(descriptor);
      if (trial.failure == Failure::wrong_values)
        result.finding->diagnosis = diagnose(trial.result);
      break;
    }
  }
  result.seconds = Seconds(Clock::now() - start).count();
  return result;
}

}  // namespace kernvet
