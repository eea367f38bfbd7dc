// The terms that one output element is the sum of, so that a diagnosis can add them up badly.
#pragma once

#include <vector>

#include "reference/spec/attention.h"

namespace kernvet::reference {

struct Terms {
  std::vector<double> values;  // in the order that a kernel meets them
  Index segment = 0;           // a kernel's chunks start again after this many; 0: never
  // A kernel may hold the sum times a factor, and divide that out at the end. Each entry is one
  // such way: a single factor, or the factor as it stands after each term.
  std::vector<std::vector<double>> factors{{1}};
  double addend = 0;  // joins after the sum
};

// For elements of `out`, `d_k` or `d_v`; empty for any other output.
std::vector<Terms> attention_terms(const AttentionArgs& args, std::string_view output,
                                   const std::vector<Shape>& positions);

}  // namespace kernvet::reference
