#include "properties/run/search.h"

#include <algorithm>

namespace kernvet {
namespace {

constexpr Index kMostAttempts = 16;  // at one case, if the kernel skips it
constexpr Index kMostLeftOutInARow = 100;

}  // namespace

Search::Search(Worker& worker, const CheckSettings& settings, const Observer& observer,
               const Steering& steering, CheckResult& result)
    : settings_(settings),
      observer_(observer),
      steering_(steering),
      result_(result),
      schedule_(*result.op, settings.limits, settings.seed),
      pace_(settings.budget),
      crew_(worker, settings.jobs, settings.timeout, [this](CallId id) { return draw(id); }) {}

std::optional<Drawn> Search::next_failure(Index first) {
  judges_ = {};
  unstarted_ = first;
  std::optional<Drawn> failed = search_from(first);
  crew_.halt();
  return failed;
}

Descriptor Search::call(const Drawn& drawn, Index i) {
  const CallId id = crew_.call_of(drawn.worker, i);
  return draw(id).value_or(schedule_.at(id.index, id.attempt));
}

std::optional<Descriptor> Search::draw(CallId id) {
  const std::lock_guard lock(drawing_);
  return steering_.at(schedule_, id.index, id.attempt);
}

std::optional<Drawn> Search::search_from(Index first) {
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
    while (judges_.has_verdict() || !judges_.have_room_for(descriptor) ||
           (!is_in_time() && !judges_.empty())) {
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
void Search::start_ahead(Index index) {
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

// A case that the kernel skips is drawn again, unless the kernel skips nearly everything.
Drawn Search::run(Index index, const Descriptor& first) {
  Drawn drawn{.descriptor = first, .index = index};
  for (Index attempt = 0;; ++attempt) {
    drawn.predicted = pace_.predicted(drawn.descriptor);
    MadeCall made = crew_.take({index, attempt}, drawn.descriptor);
    drawn.trial = std::move(made.trial);
    drawn.taken = made.taken;
    drawn.worker = made.worker;
    drawn.call = made.place;
    if (!drawn.trial.lacking.empty()) result_.reach.lacking = drawn.trial.lacking;

    ++calls_;
    taken_ += drawn.trial.skipped ? 0 : 1;
    if (!drawn.trial.skipped || !result_.reach.lacking.empty() || attempt + 1 == kMostAttempts ||
        pace_.is_over() || skips_nearly_everything()) {
      break;
    }
    std::optional<Descriptor> next = draw({index, attempt + 1});
    if (!next || !pace_.has_time_for(*next, {})) break;
    if (attempt == 0) {
      drawn.first_draw = {first, {.skipped = drawn.trial.skipped, .refused = drawn.trial.refused}};
    }
    drawn.descriptor = std::move(*next);
  }
  record_time(drawn);
  leave_unjudged(drawn.trial, steering_.limits().unjudged);
  for (const std::string& each : drawn.trial.earlier_cases)
    drawn.earlier.push_back(parse_descriptors(each).at(0));
  if (const auto other = ledger_.enter(drawn.descriptor, drawn.trial)) drawn.earlier = {*other};
  return drawn;
}

// A worker's first call is left out, since it may spend its time importing or compiling.
void Search::record_time(const Drawn& drawn) {
  if (drawn.call > 0 && !drawn.trial.skipped) pace_.record(drawn.descriptor, drawn.taken);
}

std::optional<Drawn> Search::take_verdict() {
  Drawn judged = judges_.next();
  const Trial& trial = judged.trial;

  record_time(judged);
  if (judged.first_draw) {
    result_.count(judged.first_draw->first, judged.first_draw->second);
    result_.replaced += trial.skipped ? 0 : 1;
  }
  if (!trial.failed() && !(trial.skipped && judged.first_draw))
    result_.count(judged.descriptor, trial);
  if (observer_.judged) observer_.judged(judged.descriptor, trial, result_);
  return trial.failed() ? std::optional(std::move(judged)) : std::nullopt;
}

}  // namespace kernvet
