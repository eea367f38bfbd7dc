// The pass/fail rule. Every comparison is written as "is within", so NaN fails.
#pragma once

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "properties/judge/evidence.h"
#include "properties/judge/statistics.h"
#include "properties/op/case.h"

namespace kernvet {

struct Element {
  Shape position;
  double got = 0, exact = 0, allowed = 0;
};

struct OutputVerdict {
  std::string name;
  DType dtype = DType::none;
  Index elements = 0;
  Index wrong = 0;     // beyond their allowance
  double ratio = 0;    // the largest error/allowance; infinite for a wrong NaN, Inf or code
  Element worst;       // where that is
  bool exact = false;  // compared bit for bit
  bool zero = true;    // the exact answer is all zeros, or empty
  bool weak = false;   // it is not, yet all zeros would pass wherever it is a number

  // Set if every element is within its allowance, yet together they are biased or too spread.
  std::optional<ErrorStatistics> skewed;
  Index unjudged = 0;   // elements outside the sample
  Index undefined = 0;  // elements whose exact answer is NaN, which say nothing of the kernel
  Index undecided = 0;  // elements that a tie or a threshold gives more than one answer
  // The smallest relative error that would fail if every element had it. It is infinite if no
  // element says, as in an output that is all zeros or is compared bit for bit.
  double resolution = std::numeric_limits<double>::infinity();

  bool ok() const { return wrong == 0 && !skewed; }
};

struct Verdict {
  std::vector<OutputVerdict> outputs;  // in the op's order
  std::vector<std::string> absent;     // what the inputs allow but the case lacks
  std::string blind_spot;          // a gross mistake that would pass too, which makes the case weak
  std::vector<std::string> notes;  // the reference's

  bool ok() const { return first_failure() == nullptr; }
  const OutputVerdict* first_failure() const;
  // Whether some output would have failed as all zeros.
  bool telling() const;
  bool weak() const;
  std::string weakness() const;  // why, if it is weak
};

// What a kernel may be off by in each element, once it has rounded to `stored`.
Tensor allowance_of(const reference::Expected& expected, DType stored);

// Error/allowance in each element.
std::vector<double> ratios_of(const TensorView& got, const reference::Expected& expected);

OutputVerdict judge_output(std::string_view name, const TensorView& got,
                           const reference::Expected& expected);

// From the case's `precision` option and types.
reference::Precision precision_of(const Case& call);

// Validates the case and runs the reference on its inputs. Throws InvalidInput.
reference::Expectations expectations_of(const Case& call);

Verdict judge(const Case& call, const reference::Expectations& expectations);
// `observe` sees each piece that is judged, with its own verdict.
Verdict judge(const Case& call, const Sampling& sampling = {},
              const std::function<void(const Evidence&, const OutputVerdict&)>& observe = {});

}  // namespace kernvet
