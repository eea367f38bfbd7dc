#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kernvet {

using Names = std::vector<std::string_view>;

bool contains(const Names& names, std::string_view name);

// The non-empty pieces between any of the separators.
Names split(std::string_view text, std::string_view separators);

std::string join(const Names& names, std::string_view separator = ", ");

// By edit distance, ignoring case. `known` is not empty.
std::string_view nearest_name(std::string_view name, const Names& known);

// A name from a user, in quotes, safe to print and of bounded length.
std::string in_quotes(std::string_view name);

// Throws "unknown <kind> 'name'", with the nearest and all known names.
[[noreturn]] void reject_unknown(std::string_view kind, std::string_view name, const Names& known);

}  // namespace kernvet
