// The bias and spread checks: what a bound on each element cannot see. They catch truncation, and
// an accumulator that is too short.
#pragma once

#include "reference/bounds/expected.h"

namespace kernvet {

// Errors are in ulps of the exact value, and signed so that negative is toward zero.
struct ErrorStatistics {
  Index samples = 0;  // equal exact values round alike, so they count once
  Index rows = 0, columns = 0;
  double bias = 0;        // the mean error
  double bias_error = 0;  // its standard error, allowing for errors that a row or a column shares
  double drift = 0;       // the bias that `systematic`, and correct rounding itself, may add
  double spread = 0;      // the mean squared error over its prediction
  double spread_error = 0;

  bool enough() const;
  bool biased() const;
  bool too_spread() const;
};

// `systematic` is the drift of Precision::systematic_only; without it, that is taken to be 0.
ErrorStatistics statistics_of(const TensorView& got, const reference::Expected& expected,
                              const reference::Expected* systematic = nullptr);

// Whether values could have been drawn independently: they take many different magnitudes.
bool looks_random(const TensorView& tensor);

}  // namespace kernvet
