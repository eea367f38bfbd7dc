// A recipe aims a case at some sizes and options, and leaves the rest to the op's generator:
//
//   Sq=1:4 Sk=32768 D=64|128 Hq=2:8:2 Hkv=Hq
//
// `|` separates choices, FIRST:LAST[:STEP] is a range, and an earlier name stands for its value.
// Where a name comes twice, the first holds.
#pragma once

#include <string_view>

#include "properties/draw/generator.h"
#include "properties/op/values.h"

namespace kernvet {

// Returns the limits with each of the recipe's names pinned to one of its choices. Where the user
// has pinned a size already, the nearest allowed value is taken.
Limits following(std::string_view recipe, const Op& op, Limits limits, const Stream& random);

// Changes one setting by a recipe such as "eps=0.1|1e-6", to the first listed value that differs
// from its present one. If the user has pinned the setting, the pinned values are tried instead.
void change(std::string_view recipe, const Limits& limits, Descriptor& descriptor);

std::string_view name_in(std::string_view assignment);

}  // namespace kernvet
