// What is wrong with a wrong result: where its errors lie, and which known mistake reproduces it.
// Every hypothesis is tried on the data.
#pragma once

#include <string>
#include <vector>

#include <cstdint>
#include <functional>
#include "properties/judge/judge.h"
#include "properties/op/mistake.h"
#include "support/clock.h"

namespace kernvet {

struct Cause {
  std::string name;
  std::string explanation;
  // It shows only across many elements, so a small case may say nothing of it.
  bool statistical = false;
  std::string declaration;
};

// A preset or a convention under which the case passes.
struct Remedy {
  std::string option;  // precision or conventions
  std::string word;
  std::string value;  // the word, joined to what the case declares already
};

struct Diagnosis {
  std::vector<std::string> places;
  std::vector<Cause> causes;  // any of them reproduces the output
  std::vector<Remedy> remedies;
  std::string appearance;          // what the wrong output looks like, if it has a plain pattern
  std::string apparent_precision;  // set if its errors have the size of a narrower type's roundings
  // Mistakes that reproduce the output, though too little speaks for them to be named as its cause.
  std::vector<Cause> suspects;
  bool has_tried_mistakes = false;  // false if time ran out first
};

// Of the first wrong output. Empty if the case passes. At the deadline or an interrupt, it returns
// what it has found so far.
Diagnosis diagnose(const Case& call, const Sampling& sampling = {},
                   Clock::time_point deadline = Clock::time_point::max());

std::string describe(const Diagnosis& diagnosis, std::string_view indent);

// The causes that lie in how a kernel rounds: truncation, or a 16-bit accumulator.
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
// The same, where a kernel may mean it, and can declare that value.
Mistake declarable(const Case& call, std::string name, std::string explanation,
                   std::string_view option, OptionValue value);
Mistake predicted(std::string name, std::string explanation, Predictor predict);

// One way in which a loop over n terms may stop short.
struct TailRule {
  enum class Kind : std::uint8_t { whole_tiles, all_but_last_tile, first_tile };
  Kind kind;
  Index tile;

  Index kept_of(Index n) const;
  std::string describe(std::string_view terms) const;
};
const std::vector<TailRule>& tail_rules();
inline constexpr const char* kDroppedTail = "dropped tail";

}  // namespace kernvet
