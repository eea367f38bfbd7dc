#include "support/duration.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <map>

#include "support/error.h"
#include "support/names.h"

namespace kernvet {

Seconds duration_in(std::string_view setting, std::string_view text) {
  static const std::map<std::string_view, double> units{{"", 1},   {"s", 1},    {"ms", 1e-3},
                                                        {"m", 60}, {"min", 60}, {"h", 3600}};
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const auto unit = units.find(text.substr(end - text.data()));
  if (error != std::errc() || unit == units.end() || !(number >= 0 && std::isfinite(number))) {
    throw InvalidInput(fmt::format("{} is {}, expected a duration such as 60s, 5m or 1h", setting,
                                   in_quotes(text)));
  }
  return Seconds(number * unit->second);
}

}  // namespace kernvet
