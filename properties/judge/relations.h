// Properties between a kernel's own calls: each derives other calls from a case, and predicts the
// case's outputs from theirs. No exact answer enters, only each side's allowance.
#pragma once

#include <string>
#include <vector>

#include "properties/op/case.h"

namespace kernvet {

// Dense float64 tensors. An infinite allowance says nothing about that element.
struct Estimate {
  Tensor value, allowance;
};
using Estimates = std::map<std::string, Estimate, std::less<>>;

struct Relation {
  std::string_view name;
  std::string_view claim;
  // Throws InvalidInput for a case that the property does not speak of. None: nothing to check.
  std::vector<Case> (*calls)(const Case& inputs);
  // The outputs that `original` should have. None: every output repeats bit for bit.
  Estimates (*predict)(const Case& original, const std::vector<Estimates>& results);
};

// Those of one op, and `repeat`.
std::vector<Relation> relations_of(const Op& op);
const Relation& repeat_relation();

// What is amiss, or nothing. The cases hold the kernel's outputs.
std::string violation_of(const Relation& relation, const Case& original,
                         const std::vector<Case>& others);

}  // namespace kernvet
