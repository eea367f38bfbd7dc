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

// The query row behind one element of `out` or `lse`, against all n keys of its sequence.
struct AttentionRow {
  std::vector<double> dots;     // [n] scale · q·k
  std::vector<double> added;    // [n] bias - ALiBi
  std::vector<double> visible;  // [n] 1 or 0
  std::vector<double> dropout;  // [n] keep / (1 - dropout_p)
  std::vector<double> v;        // [n,Dv]
  double sink;                  // -inf if there is none
};
AttentionRow attention_row(const AttentionProblem& problem, std::string_view output,
                           const Shape& position);

}  // namespace kernvet::reference
