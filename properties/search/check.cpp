#include "properties/search/check.h"

#include <algorithm>
#include <deque>
#include <future>
#include <thread>

#include "properties/search/explain.h"
#include "properties/search/interrupt.h"
#include "properties/search/narrow.h"
#include "properties/search/output_ledger.h"
#include "properties/search/pace.h"
#include "properties/search/schedule.h"
#include "reference/numerics/parallel.h"
#include "support/machine.h"

namespace kernvet {
namespace {

constexpr Index kMostAttempts = 16;        // at one case, if the kernel skips it
constexpr double kMostWaitingBytes = 2e8;  // of the cases that wait for a judge
constexpr Index kMostLeftOutInARow = 100;

void count_skip(const Descriptor& descriptor, const Trial& trial, CheckResult& result) {
  ++result.skipped;
  ++result.skip_reasons[trial.refused ? "too large to run here" : *trial.skipped];
  if (trial.refused) result.refused.push_back(to_string(descriptor) + ": " + *trial.skipped);
}

void count(const Descriptor& descriptor, const Trial& trial, CheckResult& result) {
  if (trial.skipped) return count_skip(descriptor, trial, result);
  result.reach.add(descriptor, trial);
  if (result.weakness.empty()) result.weakness = trial.verdict.weakness();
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

struct Drawn {
  Descriptor descriptor;
  Trial trial;
  Index call = 0;  // its place among the run's calls
  Seconds taken{};
  Seconds predicted{};
  std::optional<Descriptor> earlier;  // the case that it disagrees with on an output
  // What the kernel skipped before it took this one.
  std::optional<std::pair<Descriptor, Trial>> first_draw;
};

// Judges trials on other threads, and hands them back in the order they came.
class Judges {
 public:
  void add(Drawn drawn, bool measure) {
    const double bytes = effort_of(drawn.descriptor).bytes;
    bytes_ += bytes;
    waiting_ += drawn.predicted;
    const bool alone = bytes > kMostWaitingBytes;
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
  Seconds waiting() const { return waiting_ / thread_count(); }
  // Several to a core, so that one slow case does not idle the others.
  bool have_room_for(const Descriptor& descriptor) const {
    return empty() || (std::ssize(pending_) < std::min(4 * thread_count(), 64) &&
                       bytes_ + effort_of(descriptor).bytes < kMostWaitingBytes);
  }
  Drawn next() {
    Drawn judged = pending_.front().get();
    pending_.pop_front();
    bytes_ -= effort_of(judged.descriptor).bytes;
    waiting_ -= judged.predicted;
    return judged;
  }

 private:
  std::deque<std::future<Drawn>> pending_;
  double bytes_ = 0;
  Seconds waiting_{};
};

class Search {
 public:
  Search(Worker& worker, const CheckSettings& settings, const Observer& observer,
         CheckResult& result)
      : worker_(worker),
        settings_(settings),
        observer_(observer),
        result_(result),
        schedule_(*result.op, settings.limits, settings.seed),
        pace_(settings.budget) {}

  std::optional<Drawn> first_failure() {
    Index left_out_in_a_row = 0;
    for (Index index = settings_.shard.index; index < settings_.cases;
         index += settings_.shard.count) {
      if (!calls_.empty() && (pace_.is_over() || left_out_in_a_row == kMostLeftOutInARow)) break;
      const Descriptor descriptor = schedule_.at(index);
      const auto is_in_time = [&] {
        return calls_.empty() || pace_.has_time_for(descriptor, judges_.waiting());
      };
      while (!judges_.have_room_for(descriptor) || (!is_in_time() && !judges_.empty())) {
        if (auto failed = take_verdict()) return failed;
      }
      if (!is_in_time()) {
        ++result_.left_out;
        ++left_out_in_a_row;
        continue;
      }
      left_out_in_a_row = 0;
      Drawn drawn = run(index, descriptor);
      const bool failed = drawn.trial.failed();
      judges_.add(std::move(drawn), settings_.measures);
      if (failed) break;
    }
    while (!judges_.empty()) {
      if (auto failed = take_verdict()) return failed;
    }
    return std::nullopt;
  }

  Descriptor call(Index i) const { return schedule_.at(calls_[i].first, calls_[i].second); }

 private:
  // Draws again while the kernel skips, unless it skips nearly everything.
  Drawn run(Index index, const Descriptor& first) {
    Drawn drawn{first};
    for (Index attempt = 0;; ++attempt) {
      const Clock::time_point start = Clock::now();
      drawn.call = std::ssize(calls_);
      calls_.emplace_back(index, attempt);
      drawn.predicted = pace_.predicted(drawn.descriptor);
      drawn.trial = execute(worker_, drawn.descriptor, settings_.timeout);
      drawn.taken = Clock::now() - start;

      taken_ += drawn.trial.skipped ? 0 : 1;
      if (!drawn.trial.skipped || attempt + 1 == kMostAttempts || pace_.is_over() ||
          std::ssize(calls_) > 200 + 12 * taken_) {
        break;
      }
      Descriptor next = schedule_.at(index, attempt + 1);
      if (!pace_.has_time_for(next, {})) break;
      if (attempt == 0) {
        drawn.first_draw = {first,
                            {.skipped = drawn.trial.skipped, .refused = drawn.trial.refused}};
      }
      drawn.descriptor = std::move(next);
    }
    record_time(drawn);
    drawn.earlier = ledger_.enter(drawn.descriptor, drawn.trial);
    return drawn;
  }

  // The first call may import or compile.
  void record_time(const Drawn& drawn) {
    if (drawn.call > 0 && !drawn.trial.skipped) pace_.record(drawn.descriptor, drawn.taken);
  }

  std::optional<Drawn> take_verdict() {
    Drawn judged = judges_.next();
    const Trial& trial = judged.trial;

    record_time(judged);
    if (judged.first_draw) {
      count_skip(judged.first_draw->first, judged.first_draw->second, result_);
      result_.replaced += trial.skipped ? 0 : 1;
    }
    if (!trial.failed() && !(trial.skipped && judged.first_draw))
      count(judged.descriptor, trial, result_);
    if (observer_.judged) observer_.judged(judged.descriptor, trial, result_);
    return trial.failed() ? std::optional(std::move(judged)) : std::nullopt;
  }

  Worker& worker_;
  const CheckSettings& settings_;
  const Observer& observer_;
  CheckResult& result_;
  Schedule schedule_;
  Pace pace_;
  Judges judges_;
  OutputLedger ledger_;
  std::vector<std::pair<Index, Index>> calls_;  // case and attempt
  Index taken_ = 0;                             // the calls that the kernel did not skip
};

CheckResult empty_result(const Worker& worker, const Op& op) {
  return {.op = &op, .reach = {.unused = worker.info().support_for(op).unused}};
}

}  // namespace

Index default_cases(const Op& op, const Limits& limits) {
  constexpr Index kFewCases = 40;
  const Schedule schedule(op, limits, 0);
  // A model's weight alone can make every case take a second.
  return limits.brief && work_of(schedule.at(0)) > kRealWork ? kFewCases : schedule.round();
}

CheckResult check(Worker& worker, const Op& op, const CheckSettings& given,
                  const Observer& observer) {
  CheckSettings settings = given;
  settings.limits = narrowed(given.limits, op, worker.info());
  const Clock::time_point start = Clock::now();
  CheckResult result = empty_result(worker, op);
  try {
    Search search(worker, settings, observer, result);
    if (const std::optional<Drawn> failed = search.first_failure()) {
      const Index index = result.cases();
      Finding& finding = result.finding.emplace(
          Finding{.replay = {failed->descriptor}, .trial = failed->trial, .index = index});
      if (failed->earlier) finding.replay.insert(finding.replay.begin(), *failed->earlier);
      result.first_failure = failed->trial;
      result.first_failure_case = to_string(failed->descriptor);
      if (observer.shrinking) observer.shrinking();
      const ShrinkSettings shrinking{settings.limits, settings.timeout, settings.shrink_budget};
      minimize(
          finding, worker, failed->call, [&](Index i) { return search.call(i); }, shrinking);
      Limits at_random = settings.limits;
      at_random.random_only = true;
      const Schedule others(op, at_random, settings.seed);
      explain(
          finding, failed->trial, worker, [&](Index i) { return others.at(index + i); }, shrinking);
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
  CheckResult result = empty_result(worker, *replay.back().op);
  OutputLedger ledger;
  Replay done;
  for (const Descriptor& descriptor : replay) {
    done.push_back(descriptor);
    Trial trial = execute(worker, descriptor, settings.timeout);
    ledger.enter(descriptor, trial);
    examine(trial);
    if (!trial.failed()) count(descriptor, trial, result);
    if (observer.judged) observer.judged(descriptor, trial, result);
    if (trial.failed()) {
      result.finding = Finding{.replay = done, .trial = trial, .index = std::ssize(done) - 1};
      result.first_failure = trial;
      result.first_failure_case = to_string(descriptor);
      if (trial.failure == Failure::wrong_values)
        result.finding->diagnosis = diagnose(trial.result, trial.sampling);
      break;
    }
  }
  result.seconds = Seconds(Clock::now() - start).count();
  return result;
}

}  // namespace kernvet
