#include <algorithm>
#include <set>

#include <cmath>
#include <limits>
#include "properties/diagnosis/examination.h"
#include "properties/draw/variants.h"
#include "properties/explain/causes.h"
#include "properties/op/op.h"
#include "reference/numerics/number_format.h"
#include "support/interrupt.h"

namespace kernvet {
namespace {

constexpr int kLeastInFavour = 3;  // of the witnesses; a cause of rounding needs one fewer
constexpr int kEnoughRandomWitnesses = 5;
constexpr Index kMostRandomCases = 150;

bool has_nan_in_operands(const Case& call) {
  return std::ranges::any_of(call.op->schema.operands(), [&](std::string_view name) {
    return call[name].dtype != DType::e2m1 &&
           std::ranges::any_of(reference::read_all(call[name]),
                               [](double value) { return std::isnan(value); });
  });
}

// Keeps the mistakes that no witness has ruled out, and counts the witnesses that each explains.
class Jury {
 public:
  Jury(const Trial& shrunk, Clock::time_point deadline)
      : op_(*shrunk.result.op),
        output_(shrunk.verdict.first_failure()->name),
        is_finite_(kind_of(shrunk) == "value"),
        deadline_(deadline) {
    const Examination examination(shrunk.result, shrunk.sampling, deadline_);
    for (const Hypothesis& each : examination.hypotheses())
      standing_.push_back({each, each.fit == Fit::yes ? 1 : 0});
    const Element& worst = examination.failure()->worst;
    may_be_rounding_ = std::abs(worst.got - worst.exact) < std::abs(worst.exact) / 64;
    note_rounding(examination, true);
  }

  // Returns whether the trial counted as a witness. It must have failed in the same pass, forward
  // or backward, since the other pass may have a fault of its own. `is_near` says that it was
  // derived from the shrunk case.
  bool hear(const Trial& trial, bool is_near) {
    if (trial.failure != Failure::wrong_values) return false;
    // A kernel that strays into NaN which it should not read spreads it as no reference predicts.
    if (is_finite_ && kind_of(trial) != "value" && has_nan_in_operands(trial.result)) return false;
    const std::string& output = trial.verdict.first_failure()->name;
    const Schema& schema = op_.schema;
    if (output != output_ &&
        (schema.has_role(output, Role::gradient) || schema.has_role(output_, Role::gradient)))
      return false;
    const Examination examination(trial.result, trial.sampling, deadline_);
    if (output == output_) note_rounding(examination, is_near);
    if (standing_.empty() || examination.failure()->wrong == 0) return true;
    Names names;
    for (const Standing& each : standing_) names.push_back(each.hypothesis.cause.name);
    std::vector<Standing> left;
    for (const Hypothesis& own : examination.hypotheses(names)) {
      Standing& each = left.emplace_back(
          standing_[std::find(names.begin(), names.end(), own.cause.name) - names.begin()]);
      if (own.fit == Fit::yes && each.in_favour++ == 0) each.hypothesis = own;
    }
    standing_ = left;
    return true;
  }

  // The mistakes that reproduce the shrunk case, and that no witness has ruled out.
  std::vector<Cause> suspects() const {
    std::vector<Cause> causes;
    for (const Standing& each : standing_) {
      if (each.hypothesis.reproduces) causes.push_back(each.hypothesis.cause);
    }
    return causes;
  }

  bool needs_more() const { return !standing_.empty() && !verdict(); }
  bool is_unanimous() const { return standing_.size() <= 1 && verdict().has_value(); }

  std::optional<Cause> verdict() const {
    const Standing* best = nullptr;
    bool is_tied = false;
    const auto rank = [](const Standing& each) {
      return std::pair(each.in_favour, !each.hypothesis.is_omission);
    };
    for (const Standing& each : standing_) {
      if (each.in_favour < kLeastInFavour) continue;
      if (best == nullptr || rank(each) >= rank(*best)) {
        is_tied = best != nullptr && rank(each) == rank(*best);
        best = &each;
      }
    }
    if (best != nullptr) return is_tied ? std::nullopt : std::optional(best->hypothesis.cause);
    if (roundings_.size() != 1) return std::nullopt;
    const Rounding& only = roundings_.begin()->second;
    return only.is_near && only.in_favour >= kLeastInFavour - 1 ? std::optional(only.cause)
                                                                : std::nullopt;
  }

 private:
  struct Standing {
    Hypothesis hypothesis;
    int in_favour;
  };
  // A cause such as a 16-bit accumulator may not show in a small case, so no witness can rule it
  // out.
  struct Rounding {
    Cause cause;
    int in_favour = 0;
    bool is_near = false;
  };

  void note_rounding(const Examination& examination, bool is_near) {
    if (verdict()) return;
    for (const Cause& cause : examination.causes_of_rounding()) {
      Rounding& own = roundings_.try_emplace(cause.explanation, Rounding{cause}).first->second;
      ++own.in_favour;
      own.is_near = own.is_near || is_near || may_be_rounding_;
    }
  }

  const Op& op_;
  std::string output_;
  bool is_finite_;  // the shrunk case's worst element is
  Clock::time_point deadline_;
  // The shrunk case's error is small enough for rounding, though it may have too few terms to prove
  // it.
  bool may_be_rounding_ = false;
  std::vector<Standing> standing_;
  std::map<std::string, Rounding> roundings_;  // by explanation, which names the type
};

void hear_witnesses(Jury& jury, const Finding& finding, const std::optional<Trial>& plainer,
                    Worker& worker, const OtherCases& others, const ShrinkSettings& settings) {
  const Clock::time_point deadline = settings.after_share(0.75);
  std::set<std::string> heard{to_string(finding.replay), to_string(finding.first_case)};
  const auto hear = [&](Descriptor descriptor, bool is_near) {
    if (plainer) descriptor.set("conventions", plainer->result.options.word("conventions"));
    descriptor.fields.reset("relation");
    return Clock::now() < deadline && heard.insert(to_string(descriptor)).second &&
           jury.hear(tried(worker, descriptor, settings), is_near);
  };
  const Descriptor& shrunk = finding.replay.back();
  // Shrinking may have chosen unusual values, so the case as it first failed is heard too.
  if (!settings.is_known(finding.first_case) && finding.shrink_steps > 0)
    jury.hear(finding.first_trial, true);
  const std::vector<Descriptor> larger = enlarged(shrunk, settings.limits);
  for (const Descriptor& each : reseeded(shrunk, 2)) hear(each, true);
  for (const Descriptor& each : larger) hear(each, true);
  for (const Descriptor& each : in_other_families(larger.back(), settings.limits)) hear(each, true);
  // A mistake that only one kind of values shows needs several cases of that kind.
  for (const Descriptor& each : in_other_families(larger.back(), settings.limits)) {
    for (const Descriptor& again : reseeded(each, 3)) {
      if (jury.needs_more()) hear(again, true);
    }
  }
  int witnesses = 0;
  for (Index i = 1; i <= kMostRandomCases && Clock::now() < deadline; ++i) {
    if (witnesses >= (jury.is_unanimous() ? 2 : kEnoughRandomWitnesses)) break;
    witnesses += hear(others(i), false) ? 1 : 0;
  }
}

}  // namespace

void add_cause_by_witnesses(Finding& finding, const std::optional<Trial>& plainer, Worker& worker,
                            const OtherCases& others, const ShrinkSettings& settings) {
  Jury jury(plainer ? *plainer : finding.trial, settings.deadline);
  try {
    hear_witnesses(jury, finding, plainer, worker, others, settings);
  } catch (const OutOfTime&) {
    if (!jury.verdict()) throw;
  }
  Diagnosis& diagnosis = *finding.diagnosis;
  if (const std::optional<Cause> cause = jury.verdict()) diagnosis.causes = {*cause};
  diagnosis.suspects = jury.suspects();
  diagnosis.has_tried_mistakes = true;
}

std::vector<Remedy> remedies_by_witnesses(const Finding& finding, const Examination& shrunk,
                                          Worker& worker, const OtherCases& others,
                                          const ShrinkSettings& settings) {
  constexpr Index kMostCases = 40;
  struct Record {
    Remedy preset;
    int mended, unmended = 0;
  };
  std::vector<Remedy> remedies;
  std::vector<Record> records;
  for (const Remedy& each : shrunk.remedies(Fit::undecided)) {
    const bool is_plain = shrunk.fit_of(each, false) == Fit::yes;
    if (each.option == "precision") records.push_back({each, is_plain ? 1 : 0});
    if (each.option != "precision" && is_plain) remedies.push_back(each);
  }
  const auto hear = [&](const Trial& trial, bool is_near) {
    if (records.empty() || trial.failure != Failure::wrong_values ||
        kind_of(trial) != finding.kind())
      return false;
    const Examination witness(trial.result, trial.sampling, settings.deadline);
    std::erase_if(records, [&](Record& record) {
      const Fit fit = witness.fit_of(record.preset, false);
      record.mended += fit == Fit::yes ? 1 : 0;
      record.unmended += fit == Fit::no ? 1 : 0;
      return fit == Fit::no && is_near;
    });
    return true;
  };
  const OutputVerdict* first = finding.first_trial.verdict.first_failure();
  hear(finding.first_trial, first != nullptr && first->name == shrunk.failure()->name);
  const Clock::time_point deadline = settings.after_share(0.3);
  for (const Descriptor& each :
       reseeded(enlarged(finding.replay.back(), settings.limits).back(), 3)) {
    if (!records.empty() && Clock::now() < deadline) hear(tried(worker, each, settings), true);
  }
  int witnesses = 0;
  for (Index i = 1; i <= kMostCases && !records.empty() && witnesses < kEnoughRandomWitnesses &&
                    Clock::now() < deadline;
       ++i)
    witnesses += hear(tried(worker, others(i), settings), false) ? 1 : 0;

  int fewest = std::numeric_limits<int>::max();
  for (const Record& record : records) fewest = std::min(fewest, record.unmended);
  for (const Record& record : records) {
    if (record.unmended == fewest && record.mended > record.unmended)
      remedies.push_back(record.preset);
  }
  return remedies;
}

}  // namespace kernvet
