// A generator tells the search how to draw an op's cases, what each costs, and which sizes a run
// must reach.
#pragma once

#include <string>
#include <vector>

#include "properties/draw/draw.h"

namespace kernvet {

struct BackendInfo;
struct Trial;

using Recipes = std::vector<std::string>;  // see recipe.h

struct Footprint {
  double elements = 0;  // of the inputs and outputs
  double products = 0;  // multiply-adds
  double bytes = 0;     // that judging takes, if they do not follow from the elements
};

// Kernels choose a fast path by the class of each size, such as "1" or "a multiple of 64". A run
// therefore draws every combination of the axes' classes.
struct SizeClasses {
  std::string_view size;
  // One; tiny; aligned to 16, 32, 64 or 128; aligned to 256; ragged, over two tiles or more.
  Names classes{"1", "2:15", "16|32|48|64|64|96|128|128|160|192|320|384", "256|256|256|512",
                "129:331:2"};
  std::string_view long_class = "1024|1025:1600";
};

// A size that may be halved to make a case cheaper.
struct Halvable {
  std::string_view size;
  std::string_view multiple_of = {};
  Index least = 1;  // it is left alone at or below this
};

// A field or an option that brings an input in, or keeps it out, and the values that do so.
struct InputPin {
  std::string_view input;
  std::string name;
  Pin values;
};

// Two integers that constrain each other, as Hkv must divide Hq.
inline constexpr Index kUnset = -1;
struct Agreement {
  std::string_view first, second;
  bool (*holds)(Index first, Index second);  // either may be kUnset
  std::string_view rule;
};

struct Generator {
  // Fills in the sizes, options and strides of a draw that already has its type and data seed.
  void (*draw)(Draw&);
  Footprint (*footprint)(const Descriptor&);
  std::vector<Halvable> halvable;
  // Drops from a sampled case whatever would still make it slow.
  void (*lighten)(Draw&) = nullptr;
  Index random_cases = 300;  // in a default run

  std::vector<SizeClasses> axes;
  Recipes aimed;                  // other small cases that every run needs
  Recipes real;                   // real sizes that are cheap
  Recipes landmarks;              // real sizes that are costly
  Recipes largest;                // under --large
  Recipes aimed_once, real_once;  // too costly to run in each type
  bool real_only_on_request = false;
  std::string plain;     // is appended to every recipe
  std::string with_fp8;  // selects FP8 operands, if the op can do without them
  Recipes changes;       // each changes one setting for a repeat, and keeps any case valid
  // A recipe leaves a name alone if the user has pinned any of those that must agree with it.
  std::map<std::string_view, Names> yields;
  // What coverage counts besides the fields and options.
  std::vector<std::pair<std::string_view, bool (*)(const Descriptor&)>> features;
  std::vector<Agreement> agreements;
  // False for values that a sound kernel need not survive, and that `draw` therefore leaves out.
  bool (*is_fair)(const Descriptor&) = [](const Descriptor&) { return true; };
  // Sizes that are equal in the simplest cases, so that a fault may need them to differ.
  std::vector<std::pair<std::string_view, std::string_view>> twins;
  // The settings that a relation's other calls change, which a kernel must then be free to take.
  std::map<std::string_view, Names> changed_by_relation;
  // The pins that keep an input out of every case, and those that bring it into every case. They
  // are needed only where the schema's switch field is not enough.
  std::vector<InputPin> pins_without, pins_with;
  // These two serve a kernel that draws a dropout mask with its own RNG. recover_mask works the
  // mask out from further calls of the kernel, made through `call`, and adds it to the trial.
  bool (*has_unknown_mask)(const Case& inputs, const BackendInfo& backend) = nullptr;
  void (*recover_mask)(Trial& trial, const std::function<Trial(const Case&)>& call) = nullptr;
  // For each such input, a second flag that also brings it in. It is used when the kernel's limits
  // rule out the input's own switch.
  std::map<std::string_view, std::string> second_switches;
  // Makes a finished draw valid, where a recipe's size does not suit what else was drawn.
  void (*mend)(Draw&) = nullptr;
  Names forward_only;  // the flags with which the op has no backward pass
  // Fills in the recipes and `random_cases`, for an op that can afford more under some limits than
  // under others. Only those recipes then decide which cases are sampled.
  void (*plan)(const Op&, const Limits&, Generator&) = nullptr;
};

// NAME_generator() from the op's generator.cpp, or else the default.
const Generator& generator_of(const Op& op);
// For an op whose fields and inputs follow from its schema.
Generator default_generator(const Op& op);
Generator own_generator(const Op& op);  // for a user's own op
void plan_within_budget(const Op& op, const Limits& limits, Generator& generator);  // its `plan`

bool is_size(const Op& op, std::string_view name);  // the length of an axis
Names size_names(const Op& op);
bool has_gradients(const Op& op);

// Steps that several generators share.
void draw_rows(Draw& draw, std::string_view width);  // B, T and the named width
void draw_out_layouts(Draw& draw);                   // out and d_out
Integers draw_block(Draw& draw);
void draw_scales(Draw& draw);
double product_of(const Descriptor& descriptor, const Names& sizes);  // an unset one counts as 1
// For an op whose forward pass has `tensors` tensors, each with the product of `sizes` as its
// elements.
Footprint rows_footprint(const Descriptor& d, const Names& sizes, double tensors);

Recipes operator+(Recipes first, const Recipes& second);
// The range of sizes a little past 2^power, in a recipe's words.
std::string just_past(int power);
// One recipe for each power of two from 2^first to 2^last, with `size` a little past it. `rest` is
// appended to each.
Recipes ladder(std::string_view size, int first, int last, std::string_view rest);
// One ladder for the rows, and one for their width.
Recipes row_ladders(const std::string& rows, const std::string& width);
// `size` at each of the widths, and again one above or below it.
Recipes at_and_beside(std::string_view size, const Integers& widths, std::string_view rest);
// The widths of open models, from GPT-2 to Llama 3 70B.
const Integers& hidden_widths();
const Integers& mlp_widths();

}  // namespace kernvet
