// An op as its users see it, and one call of it. definition.h is where an op is made.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <optional>
#include "properties/op/options.h"
#include "reference/bounds/expected.h"
#include "reference/bounds/piece.h"
#include "reference/bounds/precision.h"
#include "reference/spec/tensor.h"

namespace kernvet {

struct Case;
struct Descriptor;
struct Mistake;
struct OpDefinition;
struct Relation;
namespace reference {
struct Terms;
}

struct Axis {
  std::string_view name;
  Index group = 1;  // of query heads
};

struct OutputSlot {
  std::string name;
  DType dtype;  // what a kernel writes unless it declares otherwise
  Shape shape;
  bool extra = false;  // produced only on request
  bool exact = false;  // its type is part of its meaning, even for the reference
};

struct Op {
  std::string_view name;
  Names inputs;
  Names outputs;   // in the order they are computed, so the first wrong one points at the cause
  Names operands;  // the inputs whose type sets the default precision
  // A tensor that may hold FP8 codes as U8, and the option that then names their format.
  std::map<std::string_view, std::string_view> formats;
  OptionSpecs options;
  OptionSpecs fields;  // a descriptor's sizes and switches

  // Validates every tensor of the case, and lists the outputs that its inputs allow.
  std::vector<OutputSlot> (*plan)(const Case&);
  // At least every output that the case holds. Only an op with stages reads their values.
  reference::Expectations (*reference)(const Case&, const reference::Precision&);
  // Adds the input tensors. For a released descriptor, their bits never change.
  void (*generate)(const Descriptor&, Case&);
  bool has_stages = false;

  // The rest is optional. An optional input, and the descriptor field that brings it in:
  std::vector<std::pair<std::string_view, std::string_view>> switches;
  // Sets the options whose default depends on the tensors.
  void (*resolve)(Case&) = nullptr;
  // Properties between calls, beyond `repeat`:
  std::vector<Relation> (*relations)() = nullptr;
  // For diagnosis: the usual mistakes, an output's axes, and the terms of its elements' sums.
  std::vector<Mistake> (*mistakes)(const Case&) = nullptr;
  std::vector<Axis> (*axes)(const Case&, std::string_view output) = nullptr;
  std::vector<reference::Terms> (*terms)(const Case&, std::string_view output,
                                         const std::vector<Shape>& positions) = nullptr;
  // For speed: a pass's useful FLOPs, if arithmetic bounds it; and the inputs that backward skips.
  double (*flops)(const Case&, bool backward) = nullptr;
  Names unread_by_backward;

  // What the members above are a view of; see definition_of. An Op that was filled in by hand has
  // none, and is given the second when it is first needed.
  std::shared_ptr<const OpDefinition> definition;
  mutable std::shared_ptr<const OpDefinition> spelled_definition;
};

// One call of an op: inputs, options and whichever outputs exist so far.
struct Case {
  const Op* op = nullptr;
  Options options;
  TensorMap tensors;

  Case() = default;
  explicit Case(const Op& of) : op(&of), options(of.options) {}

  // Absent if the case lacks it. U8 codes come back in their FP8 type.
  TensorView operator[](std::string_view name) const;
  bool has(std::string_view name) const { return tensors.contains(name); }
  // The same two, for an op's own code: a name that its schema lacks throws std::logic_error.
  TensorView tensor(std::string_view name) const;
  bool holds(std::string_view name) const { return static_cast<bool>(tensor(name)); }
  bool has_convention(std::string_view name) const { return options.has_word("conventions", name); }
  std::optional<double> convention_number(std::string_view name) const;  // of NAME:NUMBER
  bool has_gradients() const;
  Names stored_outputs() const;
  Case inputs_only() const;
};

Tensor reciprocal_of(const TensorView& scales);  // in float64; 0 stays 0

// With every option set, for an outside kernel.
Case with_defaults_resolved(Case call);

// With scales that dequantize, whatever the case's convention.
Case with_plain_scales(Case call);

// The op's reference, under the conventions that the case declares.
reference::Expectations run_reference(const Case& call, const reference::Precision& precision);

const std::vector<const Op*>& all_ops();
const Op& op_named(std::string_view name);  // throws InvalidInput

// What every op adds to its own options: those that describe the kernel and not the maths.
OptionSpecs with_kernel_options(OptionSpecs own);
// What every op adds to its own fields. `families` names its value families, "normal" first;
// the bulk ones are added.
OptionSpecs with_common_fields(OptionSpecs own, Names families);

// For an Op filled in by hand: adds the slot of d_NAME for each named input that the case has, if
// it has d_out.
void add_gradient_slots(const Case& call, const Names& inputs, std::vector<OutputSlot>& slots);

}  // namespace kernvet
