#include "properties/run/check.h"

#include <algorithm>
#include <utility>

#include <fmt/core.h>
#include "properties/draw/narrow.h"
#include "properties/draw/schedule.h"
#include "properties/explain/explain.h"
#include "properties/explain/steering.h"
#include "properties/judge/tightest.h"
#include "properties/op/own_op.h"
#include "properties/run/pace.h"
#include "properties/trial/crew.h"
#include "properties/trial/judges.h"
#include "properties/trial/output_ledger.h"
#include "properties/worker/interrupt.h"

namespace kernvet {
namespace {

constexpr Index kMostAttempts = 16;  // at one case, if the kernel skips it
constexpr Index kMostLeftOutInARow = 100;
constexpr int kMostFailures = 24;  // that one run shrinks, the same fault again included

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
  if (as_own(*descriptor.op) != nullptr)
    keep_passing_precisions(trial.result, result.passing_precisions);
  add_pairs(descriptor, result.pairs);
  result.weak += trial.verdict.weak() ? 1 : 0;
  result.telling += trial.verdict.telling() ? 1 : 0;
  for (const OutputVerdict& output : trial.verdict.outputs) {
    result.nonzero_outputs += output.zero ? 0 : 1;
    result.weak_outputs += output.weak ? 1 : 0;
    result.elements += output.elements;
    result.undecided += output.undecided;
    if (output.ratio > result.worst_ratio) {
      result.worst_ratio = output.ratio;
      result.worst_output = output.name;
      result.worst_case = to_string(descriptor);
    }
  }
}

class Search {
 public:
  Search(Worker& worker, const CheckSettings& settings, const Observer& observer,
         const Steering& steering, CheckResult& result)
      : settings_(settings),
        observer_(observer),
        steering_(steering),
        result_(result),
        schedule_(*result.op, settings.limits, settings.seed),
        pace_(settings.budget),
        crew_(worker, settings.jobs, settings.timeout, [this](CallId id) { return draw(id); }) {}

  // From case `first` on. The cases that were still being judged at the last failure are dropped.
  std::optional<Drawn> next_failure(Index first) {
    judges_ = {};
    unstarted_ = first;
    std::optional<Drawn> failed = search_from(first);
    crew_.halt();
    return failed;
  }

  // The i-th call of the worker that ran `drawn`.
  Descriptor call(const Drawn& drawn, Index i) {
    const CallId id = crew_.call_of(drawn.worker, i);
    return draw(id).value_or(schedule_.at(id.index, id.attempt));
  }

 private:
  std::optional<Descriptor> draw(CallId id) {
    const std::lock_guard lock(drawing_);
    return steering_.at(schedule_, id.index, id.attempt);
  }

  std::optional<Drawn> search_from(Index first) {
    Index left_out_in_a_row = 0;
    for (Index index = first; index < settings_.cases; index += settings_.shard.count) {
      if (calls_ > 0 && (pace_.is_over() || left_out_in_a_row == kMostLeftOutInARow)) break;
      const std::optional<Descriptor> steered = draw({index});
      if (!steered) {
        ++left_out_in_a_row;
        continue;
      }
      const Descriptor& descriptor = *steered;
      const auto is_in_time = [&] {
        return calls_ == 0 || pace_.has_time_for(descriptor, judges_.waiting());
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
      if (settings_.jobs > 1) start_ahead(index);
      Drawn drawn = run(index, descriptor);
      const bool failed = drawn.trial.failed();
      judges_.add(std::move(drawn), settings_.measures);
      if (failed || !result_.reach.lacking.empty()) break;
    }
    while (!judges_.empty()) {
      if (auto failed = take_verdict()) return failed;
    }
    return std::nullopt;
  }

  // Keeps the crew busy with the cases from `index` on.
  void start_ahead(Index index) {
    const Index step = settings_.shard.count;
    for (unstarted_ = std::max(unstarted_, index); unstarted_ < settings_.cases;) {
      const std::optional<Descriptor> descriptor = draw({unstarted_});
      std::vector<Index> cases{unstarted_};
      if (const Index next = unstarted_ + step; next < settings_.cases && schedule_.repeats(next))
        cases.push_back(next);
      const double bytes = descriptor ? effort_of(*descriptor).bytes * std::ssize(cases) : 0;
      if (unstarted_ > index &&
          (!crew_.has_room_for(bytes) || (descriptor && !pace_.has_time_for(*descriptor, {}))))
        return;
      unstarted_ = cases.back() + step;
      crew_.start(std::move(cases), skips_nearly_everything() ? 1 : kMostAttempts, bytes);
    }
  }

  bool skips_nearly_everything() const { return calls_ > 200 + 12 * taken_; }

  // Draws again while the kernel skips, unless it skips nearly everything.
  Drawn run(Index index, const Descriptor& first) {
    Drawn drawn{.descriptor = first, .index = index};
    for (Index attempt = 0;; ++attempt) {
      drawn.predicted = pace_.predicted(drawn.descriptor);
      MadeCall made = crew_.take({index, attempt}, drawn.descriptor);
      drawn.trial = std::move(made.trial);
      drawn.taken = made.taken;
      drawn.worker = made.worker;
      drawn.call = made.place;
      if (!made.lacking.empty()) result_.reach.lacking = made.lacking;

      ++calls_;
      taken_ += drawn.trial.skipped ? 0 : 1;
      if (!drawn.trial.skipped || !result_.reach.lacking.empty() || attempt + 1 == kMostAttempts ||
          pace_.is_over() || skips_nearly_everything()) {
        break;
      }
      std::optional<Descriptor> next = draw({index, attempt + 1});
      if (!next || !pace_.has_time_for(*next, {})) break;
      if (attempt == 0) {
        drawn.first_draw = {first,
                            {.skipped = drawn.trial.skipped, .refused = drawn.trial.refused}};
      }
      drawn.descriptor = std::move(*next);
    }
    record_time(drawn);
    leave_unjudged(drawn.trial, steering_.limits().unjudged);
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

// A run, from one failure to the next.
class Hunt {
 public:
  Hunt(Worker& worker, const CheckSettings& settings, const Observer& observer, CheckResult& result)
      : worker_(worker),
        settings_(settings),
        observer_(observer),
        result_(result),
        steering_(settings.limits),
        search_(worker, settings, observer, steering_, result) {}

  void run() {
    Index first = settings_.shard.index;
    for (int failures = 1;; ++failures) {
      const std::optional<Drawn> failed = search_.next_failure(first);
      if (!failed) break;
      investigate(*failed);
      if (worker_.is_spent()) return;
      if (!settings_.keep_going || !steer_round_last()) break;
      if (failures == kMostFailures) {
        result_.findings.back().steering += fmt::format("; it stopped after {} failures", failures);
        break;
      }
      first = failed->index + settings_.shard.count;
    }
    // A fault that was found later may have spoiled the witnesses of an earlier one.
    for (Index fault = 0; fault + 1 < std::ssize(result_.findings); ++fault) {
      Finding& finding = result_.findings[fault];
      if (finding.trial.failure == Failure::wrong_values && finding.cause_names().empty() &&
          remedy_for(finding) == nullptr)
        explain_within(limits_when_found_[fault], fault);
    }
  }

 private:
  ShrinkSettings shrinking(const Limits& limits, Index fault) const {
    return {limits, settings_.timeout, settings_.shrink_budget,
            [this, fault](const Descriptor& d) { return steering_.is_known(d, fault); }};
  }

  void explain_within(const Limits& limits, Index fault) {
    Limits at_random = limits;
    at_random.random_only = true;
    const Schedule others(*result_.op, at_random, settings_.seed);
    Finding& finding = result_.findings[fault];
    explain(
        finding, worker_, [&](Index i) { return others.at(finding.index + i); },
        shrinking(limits, fault));
  }

  void investigate(const Drawn& failed) {
    const Index index = result_.cases(), fault = std::ssize(result_.findings);
    Finding& finding = result_.findings.emplace_back(Finding{.replay = {failed.descriptor},
                                                             .trial = failed.trial,
                                                             .index = index,
                                                             .first_case = failed.descriptor,
                                                             .first_trial = failed.trial});
    if (failed.earlier) finding.replay.insert(finding.replay.begin(), *failed.earlier);
    if (worker_.is_spent()) {
      finding.steering =
          "the run stopped, since this process can no longer use the device\n"
          "the command line's check starts new processes, and can shrink this case";
      return;
    }
    if (observer_.shrinking) observer_.shrinking();
    minimize(
        finding, worker_, failed.call, [&](Index i) { return search_.call(failed, i); },
        shrinking(steering_.limits(), fault));
    explain_within(steering_.limits(), fault);
  }

  // The last finding is dropped if it is an earlier fault again.
  bool steer_round_last() {
    Finding& finding = result_.findings.back();
    const Index last = std::ssize(result_.findings) - 1;
    const std::vector<Feature> features =
        features_of(finding, worker_, shrinking(steering_.limits(), last));
    signatures_.push_back(signature_of(finding, features));
    limits_when_found_.push_back(steering_.limits());
    const auto is_same_as = [&](Index fault) {
      const Finding& earlier = result_.findings[fault];
      const bool looks_alike = signatures_[fault] == signatures_[last];
      if (remedy_for(finding) != nullptr || remedy_for(earlier) != nullptr) return false;
      if (finding.cause_names().empty() || earlier.cause_names().empty()) return looks_alike;
      const Cause &now = finding.diagnosis->causes[0], &before = earlier.diagnosis->causes[0];
      return now.name == before.name &&
             (looks_alike || now.statistical || now.explanation == before.explanation);
    };
    Index fault = 0;
    while (fault < last && !is_same_as(fault)) ++fault;
    const bool goes_on = steering_.steer_round(finding, features, fault);
    if (fault < last) {
      result_.findings[fault].steering += "\n" + finding.steering;
      result_.findings.pop_back();
      signatures_.pop_back();
      limits_when_found_.pop_back();
    }
    return goes_on;
  }

  Worker& worker_;
  const CheckSettings& settings_;
  const Observer& observer_;
  CheckResult& result_;
  Steering steering_;
  Search search_;
  std::vector<std::string> signatures_;  // these two by finding
  std::vector<Limits> limits_when_found_;
};

CheckResult empty_result(const Worker& worker, const Op& op) {
  return {.op = &op, .reach = {.unused = worker.info().support_for(op).unused}};
}

void finish(CheckResult& result, Worker& worker, Clock::time_point start) {
  if (!worker.lacking.empty()) result.reach.lacking = std::exchange(worker.lacking, "");
  result.skip_reasons.erase(result.reach.lacking);
  const auto launches = result.reach.counts.find("launches");
  if (worker.info().runs_ptx && result.ok() &&
      (launches == result.reach.counts.end() || launches->second == 0))
    result.reach.lacking = "it launched no kernel, so nothing ran on the emulated GPU";
  result.seconds = Seconds(Clock::now() - start).count();
  if (result.undecided > 0) {
    result.reach.notes.push_back(
        fmt::format("{} of {} elements hung on a tie or a threshold, where either side passes",
                    result.undecided, result.elements));
  }
  if (result.ok() && !result.passing_precisions.empty())
    result.reach.notes.push_back(describe_tightest(result.passing_precisions));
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
    Hunt(worker, settings, observer, result).run();
  } catch (const Interrupted&) {
    result.interrupted = true;
  }
  finish(result, worker, start);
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
      result.findings.push_back({.replay = done,
                                 .trial = trial,
                                 .index = std::ssize(done) - 1,
                                 .first_case = descriptor,
                                 .first_trial = trial});
      if (trial.failure == Failure::wrong_values)
        result.findings[0].diagnosis = diagnose(trial.result, trial.sampling);
      break;
    }
  }
  finish(result, worker, start);
  return result;
}

}  // namespace kernvet
