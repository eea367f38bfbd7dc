#include "properties/op/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include <charconv>
#include "fixtures/io/json.h"
#include "reference/spec/checks.h"
#include "support/copy_with.h"

namespace kernvet {
namespace {

using nlohmann::json;
using Kind = OptionSpec::Kind;

std::string expectation(const OptionSpec& spec) {
  const bool bounded = spec.least != std::numeric_limits<Index>::min();
  const std::string range = bounded ? fmt::format(" of at least {}", spec.least) : "";
  switch (spec.kind) {
    case Kind::flag: return "true or false";
    case Kind::integer: return "an integer" + range;
    case Kind::unsigned64: return "a 64-bit integer";
    case Kind::real: return "a finite number";
    case Kind::word: return spec.choices.empty() ? "text" : "one of " + join(spec.choices);
    case Kind::words: return "any of " + join(spec.choices) + ", joined by '+'";
    case Kind::pair: return "two integers" + range;
    default: return "a list of integers" + range;
  }
}

std::optional<Index> as_integer(const json& value, Index least) {
  std::optional<Index> result;
  if (value.is_number_float()) {  // 64.0, as some writers spell it
    const auto real = value.get<double>();
    if (std::abs(real) < 0x1p53 && real == std::floor(real)) result = static_cast<Index>(real);
  } else if (value.is_number_unsigned()) {
    if (value.get<std::uint64_t>() >> 63 == 0) result = value.get<Index>();
  } else if (value.is_number_integer()) {
    result = value.get<Index>();
  }
  return result && *result >= least ? result : std::nullopt;
}

std::optional<OptionValue> as_integers(const OptionSpec& spec, const json& value) {
  if (!value.is_array() || (spec.kind == Kind::pair && value.size() != 2)) return std::nullopt;
  Integers integers;
  for (const json& item : value) {
    const std::optional<Index> integer = as_integer(item, spec.least);
    if (!integer) return std::nullopt;
    integers.push_back(*integer);
  }
  return integers;
}

std::optional<OptionValue> as_words(const OptionSpec& spec, const json& value) {
  std::string text;
  for (const json& item : value.is_array() ? value : json::array({value})) {
    if (!item.is_string()) return std::nullopt;
    text += item.get<std::string>() + "+";
  }
  const Names words = split(text, "+");
  const auto known = [&](std::string_view word) {
    const std::size_t colon = word.find(':');
    if (colon == std::string_view::npos) return contains(spec.choices, word);
    return number_in(word) &&
           contains(spec.choices, std::string(word.substr(0, colon)) + ":NUMBER");
  };
  if (!std::ranges::all_of(words, known)) return std::nullopt;
  return join(words, "+");
}

std::optional<OptionValue> from_json(const OptionSpec& spec, const json& value) {
  switch (spec.kind) {
    case Kind::flag:
      if (value.is_boolean()) return value.get<bool>();
      break;
    case Kind::integer:
      if (const auto integer = as_integer(value, spec.least)) return *integer;
      break;
    case Kind::unsigned64:  // a negative one wraps: PyTorch keeps seeds as int64
      if (value.is_number_integer()) return value.get<std::uint64_t>();
      break;
    case Kind::real:
      if (value.is_number() && std::isfinite(value.get<double>())) return value.get<double>();
      break;
    case Kind::word:
      if (value.is_string() &&
          (spec.choices.empty() || contains(spec.choices, value.get<std::string>()))) {
        return value.get<std::string>();
      }
      break;
    case Kind::words: return as_words(spec, value);
    default: return as_integers(spec, value);
  }
  return std::nullopt;
}

OptionValue checked(const OptionSpec& spec, const json& value) {
  if (value.is_null() && std::holds_alternative<std::monostate>(spec.fallback)) return {};
  const std::optional<OptionValue> result = from_json(spec, value);
  if (!result) {
    reject("option {} is {}, expected {}", spec.name, io::excerpt(value), expectation(spec));
  }
  return *result;
}

json as_json(const OptionValue& value) {
  return std::visit(
      []<class T>(const T& held) -> json {
        if constexpr (std::is_same_v<T, std::monostate>) {
          return nullptr;
        } else {
          return held;
        }
      },
      value);
}

}  // namespace

std::optional<double> number_in(std::string_view word) {
  word.remove_prefix(word.find(':') + 1);
  double number = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  const bool is_number = error == std::errc() && end == word.data() + word.size();
  return is_number && std::isfinite(number) && number >= 0 ? std::optional(number) : std::nullopt;
}

OptionSpec OptionSpec::flag(std::string_view name, bool fallback) {
  return {name, Kind::flag, fallback};
}
OptionSpec OptionSpec::integer(std::string_view name, OptionValue fallback, Index least) {
  return {name, Kind::integer, std::move(fallback), least};
}
OptionSpec OptionSpec::unsigned64(std::string_view name) {
  return {name, Kind::unsigned64, std::uint64_t{0}};
}
OptionSpec OptionSpec::real(std::string_view name, OptionValue fallback) {
  return {name, Kind::real, std::move(fallback)};
}
OptionSpec OptionSpec::word(std::string_view name, Names choices) {
  return {name, Kind::word, std::string(choices.front()), 0, std::move(choices)};
}
OptionSpec OptionSpec::words(std::string_view name, Names choices) {
  return {name, Kind::words, std::string(), 0, std::move(choices)};
}
OptionSpec OptionSpec::text(std::string_view name) { return {name, Kind::word, std::string()}; }
OptionSpec OptionSpec::pair(std::string_view name, Index fallback, Index least) {
  return {name, Kind::pair, Integers{fallback, fallback}, least};
}
OptionSpec OptionSpec::list(std::string_view name) { return {name, Kind::list, Integers{}, 0}; }

OptionSpec OptionSpec::as(Use new_use) const { return copy_with(*this, &OptionSpec::use, new_use); }
OptionSpec OptionSpec::implicit() const { return copy_with(*this, &OptionSpec::is_implicit, true); }
OptionSpec OptionSpec::on_request() const {
  return copy_with(*this, &OptionSpec::is_on_request, true);
}
OptionSpec OptionSpec::following(std::string_view field) const {
  return copy_with(*this, &OptionSpec::pinned_with, field);
}
OptionSpec OptionSpec::added(std::string_view for_input) const {
  return copy_with(*this, &OptionSpec::added_for, for_input.empty() ? name : for_input);
}
OptionSpec OptionSpec::with_added_choices(const Names& more) const {
  OptionSpec changed = *this;
  changed.choices.insert(changed.choices.end(), more.begin(), more.end());
  changed.added_choices = more;
  return changed;
}

Names Options::names() const {
  Names result;
  for (const OptionSpec& each : *specs_) result.push_back(each.name);
  return result;
}

bool Options::knows(std::string_view name) const {
  return std::ranges::find(*specs_, name, &OptionSpec::name) != specs_->end();
}

const OptionSpec& Options::spec(std::string_view name) const {
  const auto found = std::ranges::find(*specs_, name, &OptionSpec::name);
  if (found == specs_->end()) reject_unknown("option", name, names());
  return *found;
}

void Options::set(std::string_view name, OptionValue value) {
  value = checked(spec(name), as_json(value));
  if (std::holds_alternative<std::monostate>(value)) return reset(name);
  values_.insert_or_assign(std::string(name), std::move(value));
}

void Options::set_text(std::string_view name, std::string_view text) {
  const OptionSpec& wanted = spec(name);
  const bool is_list = wanted.kind == Kind::pair || wanted.kind == Kind::list;
  const bool is_text = wanted.kind == Kind::word || wanted.kind == Kind::words;
  json value = text;
  if (!is_text || text.starts_with('"') || text.starts_with('[')) {
    try {
      const bool bare_list = is_list && !text.starts_with('[');
      value = io::parse_json(bare_list ? fmt::format("[{}]", text) : std::string(text), name);
    } catch (const InvalidInput&) {
      value = text;  // refused below, with what was expected
    }
  }
  set(name, checked(wanted, value));
}

void Options::merge_json(std::string_view object) {
  const json parsed = io::parse_json(object, "the text of the options");
  if (!parsed.is_object())
    reject("the options are {}, expected a JSON object", io::excerpt(parsed));
  for (const auto& item : parsed.items()) set(item.key(), checked(spec(item.key()), item.value()));
}

void Options::reset(std::string_view name) { values_.erase(std::string(name)); }

const OptionValue& Options::value(std::string_view name) const {
  const auto found = values_.find(name);
  return found != values_.end() ? found->second : spec(name).fallback;
}

bool Options::has_word(std::string_view name, std::string_view wanted) const {
  return contains(split(word(name), "+"), wanted);
}

std::string Options::text(std::string_view name) const {
  const OptionValue& held = value(name);
  if (const auto* words = std::get_if<std::string>(&held)) return *words;
  if (const auto* list = std::get_if<Integers>(&held))
    return fmt::format("{}", fmt::join(*list, ","));
  if (const auto* number = std::get_if<double>(&held)) return fmt::format("{}", *number);
  return as_json(held).dump();
}

std::string Options::to_json() const {
  json object = json::object();
  for (const auto& [name, held] : values_) object[name] = as_json(held);
  return object.dump();
}

}  // namespace kernvet
