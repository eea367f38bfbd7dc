// A wrong case, judged once, on which each known mistake and remedy can then be tried.
#pragma once

#include <map>

#include "properties/diagnosis/diagnosis.h"

namespace kernvet {

enum class Fit : std::uint8_t { no, undecided, yes };

struct Hypothesis {
  Cause cause;
  Fit fit;
  bool is_omission;         // "NAME ignored" gives way to a more specific mistake that fits as well
  bool is_slight = false;   // it fits so few elements that, without other cases, that may be chance
  bool reproduces = false;  // under it, no element of the wrong output is known to be wrong
};

// One element of an output, beside the reference's.
struct Specimen {
  Shape position;
  double got, exact, allowed, ratio;
};

// The worst elements first, and then others from all over.
std::vector<Specimen> specimens_of(const Evidence& evidence, const Shape& shape);

// It refers to the case. Any member that judges the case again throws OutOfTime past the deadline,
// and Interrupted after a signal.
class Examination {
 public:
  Examination(const Case& call, const Sampling& sampling, Clock::time_point deadline);

  // The first wrong output. The rest needs one.
  const OutputVerdict* failure() const { return verdict_.first_failure(); }
  // Where the errors lie, and what they look like.
  Diagnosis first_impression() const;
  // One for each name, with the best fit among its mistakes. With `only`, of those names alone.
  std::vector<Hypothesis> hypotheses(const Names& only = {}) const;
  std::vector<Cause> causes_of_rounding() const;
  // Those under which the whole case passes, at least that plainly.
  std::vector<Remedy> remedies(Fit least = Fit::yes) const;
  // Whether the wrong output would pass under the remedy; with `wholly`, the others too. It is
  // undecided if the allowance is then so wide that all zeros would pass.
  Fit fit_of(const Remedy& remedy, bool wholly) const;

 private:
  struct Seen {
    ErrorPlaces places;
    Evidence worst;
    double ratio = -1;
    std::vector<Specimen> specimens;
  };

  // Of a changed case; none if it is invalid, or if the wrong output is still wrong.
  std::optional<Verdict> verdict_if_mended(const Case& changed) const;
  Fit fit_of(const Case& instead) const;
  // `is_slight` is as in Hypothesis.
  Fit fit_of(const Predictor& predict, bool& is_slight) const;

  const Case& call_;
  Clock::time_point deadline_;
  Sampling tried_on_;  // in a large case, a sample that holds the worst element
  std::map<std::string, Seen, std::less<>> seen_;
  Verdict verdict_;
};

// Each preset and convention that the case could declare besides its own.
std::vector<Remedy> possible_remedies(const Case& call);

}  // namespace kernvet
