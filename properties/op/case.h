// One call of an op: its inputs, its options, and whichever outputs exist so far.
#pragma once

#include <optional>

#include "properties/op/op.h"

namespace kernvet {

struct Case {
  const Op* op = nullptr;
  Options options;
  TensorMap tensors;

  Case() = default;
  explicit Case(const Op& of) : op(&of), options(of.options) {}

  // The view is empty if this case lacks the tensor. Codes that are stored as U8 come back in their
  // own type. A name that the op does not have throws std::logic_error, so a typo cannot pass for
  // an absent tensor.
  TensorView operator[](std::string_view name) const;
  bool has(std::string_view name) const { return static_cast<bool>((*this)[name]); }

  bool has_convention(std::string_view name) const { return options.has_word("conventions", name); }
  std::optional<double> convention_number(std::string_view name) const;  // of NAME:NUMBER
  bool has_gradients() const;
  Names stored_outputs() const;
  Case inputs_only() const;
};

// Whether the case holds an upstream gradient, and so asks for a backward pass.
bool is_backward(const Case& call);
// Drops the upstream gradients, unless the case holds a gradient to judge.
Case without_unused_backward(Case call);

// Sets every option, so that an outside kernel need not know our defaults.
Case with_defaults_resolved(Case call);

// Turns inverse scales, if the case declares them, into scales that dequantize.
Case with_plain_scales(Case call);
Tensor reciprocal_of(const TensorView& scales);  // in float64; 0 stays 0

// Runs the op's reference, under the conventions that the case declares.
reference::Expectations run_reference(const Case& call, const reference::Precision& precision);

}  // namespace kernvet
