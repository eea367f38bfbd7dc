// Limits say which cases a run may use, as the user and the kernel's declaration have narrowed
// them. Drawing and shrinking both stay within them. A pin is the list of values that one setting
// may take; see op/pins.h.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "properties/op/pins.h"

namespace kernvet {

struct Limits {
  std::vector<DType>
      dtypes;  // none: all. An FP8 or FP4 type selects cases with operands of that type.
  std::map<std::string, Pin, std::less<>> pinned;  // by field or option

  bool dense = false;
  bool large = false;           // offsets past 2^32, very long sequences, and the largest models
  bool small = false;           // no real sizes
  bool random_only = false;     // no case is aimed at a size; see schedule.h
  bool brief = false;           // few random cases, and each aimed one in one type
  bool costly_dropout = false;  // reading back its mask takes many calls
  bool uses_autograd = false;   // the field requires_grad is drawn
  std::vector<std::string> exclusive;   // inputs and options of which a case has at most one
  std::vector<std::string> required;    // fields that never have their default
  std::vector<std::string> from_model;  // the pins that came from --model, not from the kernel
  std::vector<std::string> unjudged;    // outputs that are already known to be wrong
  // Whether the added choices of an option are drawn; see op/additions.h. It is unset until the
  // limits are narrowed to a kernel, and until then no addition of any kind is drawn.
  std::optional<bool> additions;

  // The values that a setting may take; empty means any. A setting that follows another, as Dv
  // follows D, is tied to that one if only that one is pinned.
  Pin pin_of(const OptionSpec& spec) const;
  // The setting at the end of a chain of ties; `name` itself if it may have other values.
  std::string_view leader_of(const Op& op, std::string_view name) const;
  bool is_required(std::string_view field) const;
  bool allows(DType dtype) const;
  std::vector<DType> fp8_types() const;
  std::vector<DType> working_types() const;  // the others
};

// Whether the limits allow the case, and its sizes agree with each other.
bool is_within(const Descriptor& descriptor, const Limits& limits);

// Sets one value, and that of each integer that would otherwise break a tie.
void set_with_ties(Descriptor& descriptor, const Limits& limits, std::string_view name,
                   const OptionValue& value);

// The allowed integer that is nearest to `value`, ties apart; none if the pin has no number.
std::optional<Index> nearest_in(const Pin& pin, Index value);

// Changes sizes that disagree, such as heads that KV heads do not divide, to allowed ones that
// agree. Throws InvalidInput, naming the limits, if there are none.
void reconcile(Descriptor& descriptor, const Limits& limits);

// Gives each pinned setting an allowed value, and then reconciles.
void conform(Descriptor& descriptor, const Limits& limits);

// Narrows one setting further. Returns false, and changes nothing, if no value would be left.
bool restrict(Limits& limits, const Op& op, std::string_view name, const Pin& pin);

// Pins each added setting to its default, unless the kernel takes the input or option that it
// belongs to. This replaces a pin that came from a model, but not one of the user's.
void withhold_additions(Limits& limits, const Op& op,
                        const std::function<bool(std::string_view)>& is_taken);

// Throws InvalidInput, naming the limits that contradict each other, if no case can be drawn.
void refuse_contradictions(const Op& op, const Limits& limits);

// Whether any of the op's types is inside the limits.
bool can_draw(const Op& op, const Limits& limits);

}  // namespace kernvet
