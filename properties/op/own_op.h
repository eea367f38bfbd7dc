// A user's own op. Its reference is their PyTorch function, so Python describes the op once, and
// then answers questions about it: a descriptor's inputs, a case's outputs, their exact values with
// variance and drift, and what some wrong formulas give. python/kernvet/_own/answers.py answers.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "properties/op/pins.h"
#include "support/error.h"

namespace kernvet {

// A question or an answer.
struct Parcel {
  std::string json;
  TensorMap tensors;
};
using Ask = std::function<Parcel(const Parcel&)>;  // is called from several threads

// No kernel can be judged on these inputs, say because the reference overflows. Others may do.
class UnfitDraw : public Unsupported {
 public:
  using Unsupported::Unsupported;
};

struct OwnOp {
  // Part of what judging a whole case takes: each coefficient times the sizes' powers.
  struct Cost {
    double nanoseconds, bytes;
    std::map<std::string, double> powers;
    bool is_loop;  // the number of the function's steps grows in this way
  };

  std::string description;           // as Python gave it
  std::string outline;               // JSON: the names of its inputs and outputs, for case files
  std::vector<std::string> address;  // the arguments that name it on a command line
  std::vector<Cost> forward_costs, costs_with_backward;
  std::string how_to_shrink;  // follows the refusal of a case that is too large, unless empty
  double least_seconds = 0;   // that the smallest case takes, roughly
  // The sizes on which the function is defined. No user or kernel can widen them.
  std::map<std::string, Pin> domain;
  std::map<std::string, Pin> usual;  // pins that hold unless the user or the kernel has one
  std::vector<std::string> dtypes;   // likewise; empty: all
  bool is_dense = false;             // its format promises kernels dense tensors
  // The sizes along which the outputs' rows do not depend on each other, and so can be sampled.
  std::vector<std::string> independent_sizes;
  std::vector<std::string> presets;  // of `precision`, those that could be true of a kernel for it
  // These are recipes; see draw/recipe.h. Each of `edges` picks edge values for some input.
  std::vector<std::string> edges, workloads, whole_workloads;
  std::string plain;          // as in Generator
  std::string for_long_sums;  // picks values with which a sum that stops short is far off
  std::vector<std::string> for_variances;  // each picks values with which a variance may cancel
};

const OwnOp* as_own(const Op& op);  // null for any other op

// Without `ask`, the op serves only to call a kernel. Throws InvalidInput.
Op make_own_op(const std::string& description, const Ask& ask = {});

// Throws what the answer says went wrong: InvalidInput, Unsupported or UnfitDraw.
Parcel checked(Parcel answer);

// While it lives, all_ops() on this thread has these ops, in place of any others of their names.
class OpScope {
 public:
  explicit OpScope(const std::vector<const Op*>& own);
  OpScope(const OpScope&) = delete;
  OpScope& operator=(const OpScope&) = delete;
  ~OpScope();

 private:
  std::vector<const Op*> ops_;
  const std::vector<const Op*>* outer_;
};

}  // namespace kernvet
