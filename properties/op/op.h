// An op is one value: its schema, its settings, its reference, and the examples from which tests,
// fixtures and benchmarks are made. The command line, case files, workers and the search read this
// value, and hold no op's name. docs/contributing.md walks through one.
#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "properties/op/options.h"
#include "reference/bounds/expected.h"
#include "reference/bounds/piece.h"
#include "reference/bounds/precision.h"
#include "reference/spec/schema.h"

namespace kernvet {

struct Case;
struct Descriptor;
struct Effort;
struct Mistake;
struct OwnOp;
struct Relation;
struct Sampling;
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

// Each case is a descriptor without the op's name.
struct Examples {
  struct Named {
    std::string name, fields;
  };
  // Timed by `kernvet report`, and small enough to judge in about a second. With `lengths`, it is
  // a series, in which each of them in turn is given to every size in `length_fields`.
  struct Workload {
    std::string fields;
    std::vector<std::string> length_fields;
    Integers lengths;
  };

  // Golden fixtures; each one's fields come on top of `fixture_fields`. Users' tests name these
  // files, so add them, and never change one.
  std::string fixture_fields;
  std::vector<Named> fixtures;
  // Tiny cases whose gradients are compared with finite differences.
  std::vector<std::string> gradient_checks;
  Workload workload;
  std::vector<Named> benchmarks;  // for `./run bench`
  // A test scales each output slightly, and expects that to fail. These outputs often cancel too
  // far for that.
  std::vector<std::string> cancelling_outputs;
};

// What a model's config.json can give to a field or an option.
enum class ModelSize : std::uint8_t {
  hidden,
  heads,
  kv_heads,
  head,
  value_head,
  kv_width,  // kv_heads · head
  mlp_width,
  expert_input,  // `hidden`, unless the experts work on a narrower latent vector
  rope_head,
  // An op is checked even if the config lacks the next four.
  rotary_dim,
  rope_pairs,
  eps,
  theta,
  // An op is left out if the config lacks these, since many models have none.
  vocabulary,
  experts,
  expert_width,
};

struct PythonNames {
  // How many of the first inputs kernvet.reference.OP and kernvet.torch.OP take by position. By
  // default, all but the upstream gradients.
  Index positional = -1;
  // Another name that a user's function may give a parameter, and what that can carry.
  std::vector<std::pair<std::string, std::vector<std::string>>> usual;
  // With no op named, a function is checked as each op that it fits and that sets this. Leave it
  // off in a new op, which is then chosen only if none of those fits.
  bool guessed_first = false;
};

// An op needs a name, a schema, and either `sheets` or `reference`. The rest is optional, and
// make_op fills in its defaults.
struct Op {
  std::string name;
  Schema schema;
  OptionSpecs options;  // make_op adds those that describe the kernel
  // A descriptor's sizes and switches, from with_common_fields. By default: each size of the
  // schema, B and T for its leading axes, and a flag for each optional input.
  OptionSpecs fields;

  // The reference, as matrices any part of which can be worked out alone.
  std::function<std::vector<reference::Sheet>(const Case&, const reference::Precision&)> sheets;
  // Otherwise: at least every output that the case holds, and if it can, the same piece by piece.
  std::function<reference::Expectations(const Case&, const reference::Precision&)> reference;
  std::function<void(const Case&, const reference::Precision&, const Sampling&,
                     const reference::PieceVisitor&)>
      pieces;
  bool has_stages = false;  // the reference reads the outputs' values, to judge each from the last

  // Checks what the schema cannot, such as an option's range. Throws InvalidInput.
  std::function<void(const Case&)> validate;
  // Validates every tensor of the case, and lists the outputs that its inputs allow. Write one only
  // if the schema cannot express the shapes or types, and leave the gradients to make_op.
  std::function<std::vector<OutputSlot>(const Case&)> plan;
  // Adds the input tensors; by default, each from the descriptor's value family. For a released
  // descriptor, their bits never change.
  std::function<void(const Descriptor&, Case&)> generate;
  // Sets the options whose default depends on the tensors.
  std::function<void(Case&)> resolve;
  // Properties between calls, beyond `repeat`.
  std::function<std::vector<Relation>()> relations;

  // For diagnosis: the usual mistakes, an output's axes, and the terms of its elements' sums.
  std::function<std::vector<Mistake>(const Case&)> mistakes;
  std::function<std::vector<Axis>(const Case&, std::string_view output)> axes;
  std::function<std::vector<reference::Terms>(const Case&, std::string_view output,
                                              const std::vector<Shape>& positions)>
      terms;
  // A gross mistake that would pass on this case, and what to do about it; else empty.
  std::function<std::string(const Case&, const reference::Expectations&)> blind_spot;

  // A pass's useful FLOPs, if arithmetic bounds it; and what the reference takes beyond those.
  std::function<double(const Case&, bool backward)> flops;
  std::function<void(const Case&, Effort&)> adjust_effort;

  Examples examples;
  std::vector<std::pair<std::string, ModelSize>> model_sizes;  // by field or option
  PythonNames python;

  // Some conventions say what a kernel cannot take. This changes the inputs to suit those that the
  // case declares, and returns the one that made it do so, or nothing.
  std::function<std::string_view(Case&)> suit_conventions;
  // Conventions with a number, as the case's outputs suggest them.
  std::function<std::vector<std::string>(const Case&)> guess_conventions;

  std::shared_ptr<const OwnOp> own;  // set by make_own_op
  // The type that a kernel works in, where that is not the coarsest operand's; else `none`.
  std::function<DType(const Case&)> working_type;
  // Adds the values that follow from those that a kernel has fixed, given what it takes.
  using FixedValues = std::map<std::string, std::vector<std::string>, std::less<>>;
  std::function<void(FixedValues&, const std::function<bool(std::string_view)>& takes)> imply;

  // make_op keeps here the text that the names in `options` and `fields` refer to.
  std::shared_ptr<const std::set<std::string, std::less<>>> texts;
};

// Fills in the defaults, and copies every string, so the op depends on nothing of the caller's.
// Throws InvalidInput if the op is incomplete or names what it does not declare.
Op make_op(Op op);

// Makes the op, and adds it to all_ops() for the rest of this process. Call it before other threads
// use the list. Throws InvalidInput if the name is taken.
const Op& register_op(Op added);
const std::vector<const Op*>& all_ops();
const Op& op_named(std::string_view name);  // throws InvalidInput

// Whether a kernel gets this option's meaning without taking it.
bool is_implicit(const Op& op, std::string_view option);

// Adds the options that every op has, which describe the kernel and not the maths.
OptionSpecs with_kernel_options(OptionSpecs own);
// Adds the fields that every op has. `families` names the op's value families, "normal" first; the
// bulk ones are added.
OptionSpecs with_common_fields(OptionSpecs own, Names families);

}  // namespace kernvet
