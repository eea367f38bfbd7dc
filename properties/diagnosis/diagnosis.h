// What is wrong with a wrong result: where its errors lie, and which known mistake reproduces it.
// Every hypothesis is tried on the data.
#pragma once

#include <string>
#include <vector>

#include "properties/judge/judge.h"

namespace kernvet {

// A computation that a kernel might do by accident, as the case whose right answer it is.
struct Mistake {
  std::string name;
  std::string explanation;
  Case instead;
};

struct Cause {
  std::string name;
  std::string explanation;
  // It shows only across many elements, so a small case may say nothing of it.
  bool statistical = false;
};

struct Diagnosis {
  std::vector<std::string> places;
  std::vector<Cause> causes;  // any of them reproduces the output
  // Mistakes that fit, but under an allowance so wide that all zeros would too.
  std::vector<std::string> undecided;
};

// Of the first wrong output. Empty if the case passes.
Diagnosis diagnose(const Case& call);
Diagnosis diagnose(const Case& call, const Sampling& sampling);

std::string describe(const Diagnosis& diagnosis, std::string_view indent);

// The parts of `diagnose`.
std::vector<std::string> locate_errors(const Case& call, const OutputVerdict& output,
                                       const reference::Expected& expected);
std::vector<Cause> rounding_causes(const Case& call, const OutputVerdict& output,
                                   const reference::Expected& expected);

std::vector<Cause> rounding_causes(const Case& call, const Evidence& evidence);

// Where an output's wrong elements lie, gathered over its pieces.
class ErrorPlaces {
 public:
  void add(const Evidence& evidence, const Shape& shape);
  std::vector<std::string> describe(const Case& call, const OutputVerdict& output) const;

 private:
  std::vector<std::vector<bool>> wrong_;  // by axis and index
  bool in_empty_rows_ = true, untouched_ = true, not_numbers_ = true, zeros_ = true;
};

// For an op's own list.
Mistake with_option(const Case& call, std::string name, std::string explanation,
                    std::string_view option, OptionValue value);

}  // namespace kernvet
