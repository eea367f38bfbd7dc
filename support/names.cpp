#include "support/names.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>

#include "support/error.h"

namespace kernvet {
namespace {

constexpr std::size_t kLongestName = 80;

std::size_t edit_distance(std::string_view a, std::string_view b) {
  const auto lower = [](char letter) { return std::tolower(static_cast<unsigned char>(letter)); };
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 0; j < b.size(); ++j) {
      const std::size_t replaced = diagonal + (lower(letter) == lower(b[j]) ? 0 : 1);
      diagonal = row[j + 1];
      row[j + 1] = std::min({replaced, diagonal + 1, row[j] + 1});
    }
  }
  return row.back();
}

}  // namespace

bool contains(const Names& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

Names split(std::string_view text, std::string_view separators) {
  Names pieces;
  while (!text.empty()) {
    const std::size_t end = std::min(text.find_first_of(separators), text.size());
    if (end > 0) pieces.push_back(text.substr(0, end));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return pieces;
}

std::string join(const Names& names, std::string_view separator) {
  return fmt::format("{}", fmt::join(names, separator));
}

std::string_view nearest_name(std::string_view name, const Names& known) {
  name = name.substr(0, kLongestName);
  // Relative to length, or the shortest name would be nearest to everything.
  return *std::ranges::min_element(known, {}, [&](std::string_view candidate) {
    const std::size_t distance = edit_distance(name, candidate);
    return static_cast<double>(distance) / static_cast<double>(name.size() + candidate.size());
  });
}

std::string in_quotes(std::string_view name) {
  std::string text(name.substr(0, kLongestName));
  const auto is_control = [](unsigned char letter) { return letter < ' ' || letter == 0x7F; };
  std::ranges::replace_if(text, is_control, '?');
  return fmt::format("'{}{}'", text, name.size() > kLongestName ? "..." : "");
}

void reject_unknown(std::string_view kind, std::string_view name, const Names& known) {
  throw InvalidInput(fmt::format("unknown {} {}; the nearest is '{}' (known: {})", kind,
                                 in_quotes(name), nearest_name(name, known), join(known)));
}

}  // namespace kernvet
