#pragma once

#include <map>
#include <string>
#include <vector>

#include "reference/spec/tensor.h"

namespace kernvet::reference {

// How many standard deviations of independent roundings an element may be off.
inline constexpr double kDeviations = 6;

// One output as the reference sees it, in dense float64 tensors of the output's shape. Before it
// rounds to the output type, a sound kernel is within kDeviations * sqrt(variance) + drift.
struct Expected {
  Tensor value;
  Tensor variance;     // of the roundings that are independent
  Tensor drift;        // a bound on those that can line up
  bool exact = false;  // compared bit for bit instead; any drift is then only for a fixture
  Tensor alternative;  // optional: a second value that each element may have, to the bit
  // False if the roundings of intermediates may be shared by most elements, whatever the inputs.
  bool rounds_independently = true;
  Index undecided = 0;             // elements that a tie or a threshold gives more than one answer
  std::vector<std::string> notes;  // what a reader of the verdict should know
  // Above 1 if the variance is a noisy estimate from a few reruns. The allowances may then be this
  // many times wider than the usual one suggests, and the narrowest of them says little.
  double roughness = 1;
  // The errors that its elements share were measured, so bias can be judged without many rows.
  bool is_measured = false;

  static Expected zeros(const Shape& shape) {
    return {Tensor::zeros(DType::f64, shape), Tensor::zeros(DType::f64, shape),
            Tensor::zeros(DType::f64, shape)};
  }
  static Expected exactly(const Tensor& values) { return {.value = values, .exact = true}; }
};

// By output name.
using Expectations = std::map<std::string, Expected, std::less<>>;

}  // namespace kernvet::reference
