#include "properties/op/pins.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "reference/spec/checks.h"

namespace kernvet {
namespace {

constexpr Index kLargestBound = Index{1} << 40, kLargestStep = Index{1} << 24;

std::optional<Range> overlap(Range a, Range b) {
  if (a.step < b.step) std::swap(a, b);
  const Index last = std::min(a.last, b.last), step = std::lcm(a.step, b.step);
  const Index start = a.nearest(b.first);
  for (Index value = start; value <= std::min(last, start + step + a.step); value += a.step) {
    if (b.contains(value)) return Range{value, value + (last - value) / step * step, step};
  }
  return std::nullopt;
}

}  // namespace

bool Range::contains(Index value) const { return nearest(value) == value; }

Index Range::nearest(Index value) const {
  return first + (std::clamp(value, first, last) - first + step / 2) / step * step;
}

std::string Range::text() const {
  return first == last ? std::to_string(first) : fmt::format("{}:{}:{}", first, last, step);
}

std::optional<Range> range_in(std::string_view word) {
  Integers numbers;
  for (const std::string_view part : split(word, ":")) {
    Index& number = numbers.emplace_back();
    const auto [end, error] = std::from_chars(part.data(), part.data() + part.size(), number);
    if (error != std::errc() || end != part.data() + part.size()) return std::nullopt;
  }
  if (std::ssize(numbers) != std::ranges::count(word, ':') + 1 || numbers.size() > 3)
    return std::nullopt;
  if (numbers.size() == 1) return Range{numbers[0], numbers[0]};
  const Index first = numbers[0], last = std::min(numbers[1], kLargestBound);
  const Index step = numbers.size() == 3 ? numbers[2] : 1;
  if (first < -kLargestBound || last < first || step < 1 || step > kLargestStep)
    return std::nullopt;
  return Range{first, first + (last - first) / step * step, step};
}

const OptionSpec* setting_named(const Op& op, std::string_view name) {
  for (const OptionSpecs* specs : {&op.fields, &op.options}) {
    for (const OptionSpec& spec : *specs) {
      if (spec.name == name) return &spec;
    }
  }
  return nullptr;
}

bool is_integer_setting(const Op& op, std::string_view name) {
  const OptionSpec* spec = setting_named(op, name);
  return spec != nullptr && spec->kind == OptionSpec::Kind::integer;
}

bool is_tie(const Op& op, std::string_view name, std::string_view word) {
  return is_integer_setting(op, name) && is_integer_setting(op, word);
}

void check_pin(const Op& op, std::string_view name, std::string_view word) {
  if (!is_integer_setting(op, name) || word.empty()) return Descriptor(op).set_text(name, word);
  if (word == name) reject("{} is tied to itself", name);
  if (is_tie(op, name, word)) return;
  if (const std::optional<Range> range = range_in(word))
    return Descriptor(op).set(name, range->first);
  if (word.find(':') != std::string_view::npos) {
    reject("{} is {}, expected FIRST:LAST[:STEP] with FIRST at most LAST and a STEP from 1 to 2^24",
           name, in_quotes(word));
  }
  if (std::isupper(static_cast<unsigned char>(word[0])) != 0) {
    Names sizes = Options(op.fields).names();
    std::erase_if(sizes, [&](std::string_view each) { return !is_integer_setting(op, each); });
    reject("{} is tied to {}, but the sizes of {} are: {}", name, in_quotes(word), op.name,
           join(sizes));
  }
  Descriptor(op).set_text(name, word);
}

bool matches(const Descriptor& descriptor, std::string_view name, std::string_view word) {
  const OptionValue& value = descriptor.value(name);
  if (is_tie(*descriptor.op, name, word)) return value == descriptor.value(word);
  if (const auto range = is_integer_setting(*descriptor.op, name) ? range_in(word) : std::nullopt)
    return std::holds_alternative<Index>(value) && range->contains(std::get<Index>(value));
  Descriptor named(*descriptor.op);
  named.set_text(name, word);
  return named.value(name) == value;
}

Pin common_words(const Op& op, std::string_view name, const Pin& first, const Pin& second) {
  Pin both;
  const auto add = [&](const std::string& word) {
    if (std::ranges::count(both, word) == 0) both.push_back(word);
  };
  for (const std::string& word : first) {
    if (is_tie(op, name, word)) {
      add(word);
      continue;
    }
    const auto range = is_integer_setting(op, name) ? range_in(word) : std::nullopt;
    Descriptor named(op);
    if (!range) named.set_text(name, word);
    for (const std::string& other : second) {
      if (!range && matches(named, name, other)) add(word);
      const std::optional<Range> others = range ? range_in(other) : std::nullopt;
      if (const auto shared = range && others ? overlap(*range, *others) : std::nullopt)
        add(shared->text());
    }
  }
  return both;
}

}  // namespace kernvet
