// A pin lists the values that a size or an option may take, each spelled as in a descriptor. For an
// integer, a word may also be a range FIRST:LAST[:STEP], or the name of another integer that it
// must equal. The second kind is a tie.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "properties/op/descriptor.h"

namespace kernvet {

using Pin = std::vector<std::string>;

struct Range {
  Index first, last, step = 1;  // `last` is one of the values

  bool contains(Index value) const;
  Index nearest(Index value) const;
  std::string text() const;
};

std::optional<Range> range_in(std::string_view word);  // a number is a range of one value

// Of a field or an option; null if the op has neither of that name.
const OptionSpec* setting_named(const Op& op, std::string_view name);
bool is_integer_setting(const Op& op, std::string_view name);
bool is_tie(const Op& op, std::string_view name, std::string_view word);

// Throws InvalidInput unless the word can pin that name.
void check_pin(const Op& op, std::string_view name, std::string_view word);

// Whether the descriptor's value of `name` is the one that the word allows, or among them.
bool matches(const Descriptor& descriptor, std::string_view name, std::string_view word);

// The words for the values that both allow. The ties of `first` stay.
Pin common_words(const Op& op, std::string_view name, const Pin& first, const Pin& second);

}  // namespace kernvet
