// What is wrong with a wrong result: where its errors lie, and which known mistake reproduces it.
// Every hypothesis is tried on the data.
#pragma once

#include <string>
#include <vector>

#include "properties/core/judge.h"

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
};

// Of the first wrong output. Empty if the case passes.
Diagnosis diagnose(const Case& call);

std::string describe(const Diagnosis& diagnosis, std::string_view indent);

// The parts of `diagnose`.
std::vector<std::string> locate_errors(const Case& call, const OutputVerdict& output,
                                       const reference::Expected& expected);
std::vector<Cause> rounding_causes(const Case& call, const OutputVerdict& output,
                                   const reference::Expected& expected);

// For an op's own list.
Mistake with_option(const Case& call, std::string name, std::string explanation,
                    std::string_view option, OptionValue value);

}  // namespace kernvet
