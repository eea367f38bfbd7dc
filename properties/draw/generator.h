// What the search knows of each op: how to draw a case, what one costs, and the sizes to aim at.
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
};

// A fast path is chosen by classes such as these, on several axes at once.
struct SizeClasses {
  std::string_view size;
  // One; tiny; aligned to 16, 32, 64 or 128; aligned to 256; ragged, over two tiles or more.
  Names classes{"1", "2:15", "16|32|48|64|64|96|128|128|160|192|320|384", "256|256|256|512",
                "129:331:2"};
  std::string_view long_class = "1024|1025:1600";
};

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

// Two integers that a valid case cannot choose apart.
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
  Recipes aimed;      // other small cases that every run needs
  Recipes real;       // real sizes that are cheap
  Recipes landmarks;  // the costly ones
  Recipes largest;    // under --large
  bool real_only_on_request = false;
  std::string plain;     // ends every recipe
  std::string with_fp8;  // selects FP8 operands, if the op can do without them
  Recipes changes;       // for a repeat; any case stays valid under each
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
  // For a kernel that does not take an input, and for one that requires it, where the schema's
  // switch does not say how.
  std::vector<InputPin> pins_without, pins_with;
  // For a kernel that draws a random mask with an RNG of its own. The second reads the mask back,
  // and adds it to the trial; `call` runs the kernel, and recovers no mask in its turn.
  bool (*has_unknown_mask)(const Case& inputs, const BackendInfo& backend) = nullptr;
  void (*recover_mask)(Trial& trial, const std::function<Trial(const Case&)>& call) = nullptr;
  // By input: another flag that brings it in, for a kernel that cannot take what its switch brings.
  std::map<std::string_view, std::string> second_switches;
  // Makes a finished draw valid, where a recipe's size does not suit what else was drawn.
  void (*mend)(Draw&) = nullptr;
};

// NAME_generator() from the op's generator.cpp, or else the default.
const Generator& generator_of(const Op& op);
// For an op whose fields and inputs follow from its schema.
Generator default_generator(const Op& op);
Generator own_generator(const Op& op);  // for a user's own op

bool is_size(const Op& op, std::string_view name);  // the length of an axis
Names size_names(const Op& op);

// Steps that several generators share.
void draw_rows(Draw& draw, std::string_view width);  // B, T and the named width
void draw_out_layouts(Draw& draw);                   // out and d_out
Integers draw_block(Draw& draw);
void draw_scales(Draw& draw);
double product_of(const Descriptor& descriptor, const Names& sizes);  // an unset one counts as 1
// `tensors` are as large as the rows, in a forward case.
Footprint rows_footprint(const Descriptor& d, const Names& sizes, double tensors);

Recipes operator+(Recipes first, const Recipes& second);
// `size` a little past each power of two from 2^first to 2^last, each time followed by `rest`.
Recipes ladder(std::string_view size, int first, int last, std::string_view rest);
// One ladder for the rows, and one for their width.
Recipes row_ladders(const std::string& rows, const std::string& width);
// `size` at each of the widths, and again one above or below it.
Recipes at_and_beside(std::string_view size, const Integers& widths, std::string_view rest);
// Of open models, from GPT-2 to Llama 3 70B.
const Integers& hidden_widths();
const Integers& mlp_widths();

}  // namespace kernvet
