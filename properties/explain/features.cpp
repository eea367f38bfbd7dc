#include "properties/explain/features.h"

#include <fmt/core.h>

#include <algorithm>

#include "properties/draw/generator.h"
#include "properties/draw/variants.h"
#include "properties/op/values.h"
#include "support/interrupt.h"

namespace kernvet {
namespace {

constexpr Index kEndless = Index{1} << 32;
constexpr Index kWidestTile = 128;
constexpr Index kFewSizes = 8;  // Avoiding all sizes from this one up would leave few cases.

class Probe {
 public:
  Probe(const Finding& finding, Worker& worker, const ShrinkSettings& settings)
      : d_(finding.replay.back()),
        op_(*d_.op),
        failed_(finding.trial),
        worker_(worker),
        settings_(settings) {
    if (finding.trial.failure == Failure::hang)
      settings_.timeout = std::min(settings.timeout, settings.budget / 12);
    for (const auto& [first, second] : generator_of(op_).twins) add_twins(first, second);
    for (const OptionSpecs* specs : {&op_.fields, &op_.options}) {
      for (const OptionSpec& spec : *specs) {
        if (spec.use == OptionSpec::Use::sampling || spec.name == "data" ||
            contains(twinned_, spec.name) || settings.limits.leader_of(op_, spec.name) != spec.name)
          continue;
        const bool is_length =
            spec.use == OptionSpec::Use::size && std::holds_alternative<Index>(d_.value(spec.name));
        is_length ? add_size(spec) : add_setting(spec);
      }
    }
    if (!d_.strides.empty()) add_strides();
  }
  std::vector<Feature> features;

 private:
  // A case that cannot be tried does not count as passing, so no feature rests on a guess.
  bool passes(const std::optional<Descriptor>& descriptor) const {
    const std::optional<Trial> trial = trial_of(descriptor);
    return trial && !trial->failed() && !trial->skipped;
  }
  std::optional<Trial> trial_of(const std::optional<Descriptor>& descriptor) const try {
    return descriptor ? std::optional(tried(worker_, *descriptor, settings_)) : std::nullopt;
  } catch (const OutOfTime&) {
    return std::nullopt;
  }
  std::optional<Descriptor> with(std::string_view name, const OptionValue& value) const {
    return with_value(d_, settings_.limits, name, value);
  }

  void add(const std::string& name, const std::string& text, const std::string& sort,
           const std::function<bool(const Descriptor&)>& is_in, const Pin& without) {
    features.push_back({text, sort, is_in, [&op = op_, name, without](Limits& limits) {
                          return !without.empty()&& restrict(limits, op, name, without);
                        }});
  }

  void add_twins(std::string_view first, std::string_view second) {
    const auto *a = std::get_if<Index>(&d_.value(first)),
               *b = std::get_if<Index>(&d_.value(second));
    if (a == nullptr || b == nullptr || *a == *b) return;
    if (!passes(with(*a < *b ? first : second, std::max(*a, *b))) ||
        !passes(*a < *b ? with(second, *a) : with(first, *b)))
      return;
    const std::string text = fmt::format("{} unlike {}", first, second);
    features.push_back(
        {text, text, [=](const Descriptor& d) { return d.value(first) != d.value(second); },
         [=](Limits& limits) {
           return limits.pinned.try_emplace(std::string(second), 1, std::string(first)).second;
         }});
    twinned_.insert(twinned_.end(), {first, second});
  }

  // The values that an option is pinned to, one by one; none if they are many, or it has a tie.
  Pin listed_values(const OptionSpec& spec) const {
    constexpr Index kMostInRange = 16;
    Pin values;
    for (const std::string& word : settings_.limits.pin_of(spec)) {
      if (is_tie(op_, spec.name, word)) return {};
      const auto range = is_integer_setting(op_, spec.name) ? range_in(word) : std::nullopt;
      if (!range) {
        values.push_back(word);
        continue;
      }
      if ((range->last - range->first) / range->step >= kMostInRange) return {};
      for (Index value = range->first; value <= range->last; value += range->step)
        values.push_back(std::to_string(value));
    }
    return values;
  }

  // Only the values that fail in the same way belong to the fault. One that fails in another way
  // shows another fault, which the run has yet to report.
  void add_values(const std::string& name, const Pin& values) {
    Pin at_fault, others;
    for (const std::string& value : values) {
      if (matches(d_, name, value)) {
        at_fault.push_back(value);
        continue;
      }
      Descriptor named(op_);
      named.set_text(name, value);
      const std::optional<Trial> trial = trial_of(with(name, named.value(name)));
      if (trial && trial->skipped) continue;
      const bool is_alike = trial && trial->failed() && kind_of(*trial) == kind_of(failed_) &&
                            last_frame_of(*trial) == last_frame_of(failed_);
      (is_alike ? at_fault : others).push_back(value);
    }
    if (others.empty()) return;
    const std::string text =
        fmt::format("{}={}", name, join({at_fault.begin(), at_fault.end()}, "|"));
    const auto is_in = [=](const Descriptor& d) {
      return std::ranges::any_of(at_fault,
                                 [&](const std::string& each) { return matches(d, name, each); });
    };
    add(name, text, text, is_in, others);
  }

  void add_setting(const OptionSpec& spec) {
    if (const Pin values = listed_values(spec); values.size() > 1 && d_.options.knows(spec.name))
      return add_values(std::string(spec.name), values);
    const std::string name(spec.name),
        usual = Options(Descriptor(op_).fields.knows(name) ? op_.fields : op_.options).text(name);
    const std::string sort = spec.use == OptionSpec::Use::detail || name == "dtype" ? "" : name;
    if (d_.is_default(name) && name != "dtype") return;
    if (spec.kind != OptionSpec::Kind::word || spec.choices.empty()) {
      const std::optional<Descriptor> without = with(name, spec.fallback);
      if (!without || (Clock::now() < settings_.deadline && !passes(without))) return;
      add(name, name, sort, [=](const Descriptor& d) { return !d.is_default(name); }, {usual});
      features.back().is_common = name == "backward";
      return;
    }
    Pin failing, passing;
    for (const std::string_view choice : spec.choices) {
      if (is_bulk(choice) || choice == "f64") continue;
      const std::optional<Descriptor> other = with(name, std::string(choice));
      if (other) (passes(other) ? passing : failing).emplace_back(choice);
    }
    if (passing.empty() || failing.empty()) return;
    // If normal values show the fault, it does not depend on the value family.
    if (name == "values" && failing[0] == usual) return;
    add(
        name, fmt::format("{}={}", name, join({failing.begin(), failing.end()}, "|")), sort,
        [=](const Descriptor& d) {
          return std::ranges::count(failing, std::get<std::string>(d.value(name))) > 0;
        },
        passing);
  }

  void add_size(const OptionSpec& spec) {
    const std::string name(spec.name);
    const Index size = d_.size(name);
    const Pin pin = settings_.limits.pin_of(spec);
    const auto allowed = [&](Index wanted) { return nearest_in(pin, wanted).value_or(wanted); };
    const Index least = allowed(1);
    const auto passes_at = [&](Index wanted) {
      return allowed(wanted) == wanted && passes(with(name, wanted));
    };
    const auto next_multiple = [&](Index of) { return (size / of + 1) * of; };
    const auto add_length = [&](const std::string& text, const char* sort,
                                const std::function<bool(Index)>& holds, const Pin& without) {
      add(
          name, name + " " + text, name + " " + sort,
          [=](const Descriptor& d) { return holds(static_cast<Index>(product_of(d, {name}))); },
          without);
    };
    const auto below = size > least ? Pin{Range{least, size - 1}.text()} : Pin();
    if (size == 0)
      return add_length("of 0", "empty", [](Index n) { return n == 0; },
                        {Range{1, kEndless}.text()});
    if (size % kWidestTile != 0 && passes_at(next_multiple(kWidestTile))) {
      if (passes_at(size + kWidestTile) && passes_at(size + 2 * kWidestTile)) {
        const Index most = passes_at(size + 1) ? size : next_multiple(kWidestTile) - 1;
        return add_length(
            most == size ? fmt::format("of {}", size) : fmt::format("from {} to {}", size, most),
            "short", [=](Index n) { return n >= size && n <= most; },
            {Range{most + 1, kEndless}.text()});
      }
      Index tile = kWidestTile;
      while (size % (tile / 2) != 0 && passes_at(next_multiple(tile / 2)) &&
             passes_at(next_multiple(tile) + tile / 2))
        tile /= 2;
      return add_length(fmt::format("not a multiple of {}", tile), "ragged",
                        [=](Index n) { return n % tile != 0; },
                        {Range{tile, kEndless, tile}.text()});
    }
    if (size % 2 == 0 && passes_at(size + 1) && passes_at(size + 3)) {
      const Index tile = std::min(size & -size, 2 * kWidestTile);
      return add_length(fmt::format("a multiple of {}", tile), "aligned",
                        [=](Index n) { return n % tile == 0; }, {Range{1, kEndless - 1, 2}.text()});
    }
    if (size <= least || (Clock::now() < settings_.deadline && !passes(with(name, least)))) return;
    add_length(
        fmt::format("of {} or more", size), "long", [=](Index n) { return n >= size; }, below);
    features.back().is_common = size <= kFewSizes;
    if (size <= kFewSizes) features.back().sort.clear();
  }

  void add_strides() {
    std::vector<std::string> tensors;
    for (const auto& [tensor, layout] : d_.strides) tensors.push_back(tensor);
    const std::string text = "strided " + join({tensors.begin(), tensors.end()});
    features.push_back({text, text,
                        [=](const Descriptor& d) {
                          return std::ranges::all_of(tensors, [&](const std::string& each) {
                            return d.strides.contains(each);
                          });
                        },
                        [](Limits& limits) { return limits.dense = true; }});
  }

  const Descriptor& d_;
  const Op& op_;
  const Trial& failed_;
  Worker& worker_;
  ShrinkSettings settings_;
  Names twinned_;
};

}  // namespace

std::string last_frame_of(const Trial& failed) {
  const std::size_t start = failed.problem.rfind("  File \"");
  return start == std::string::npos ? "" : failed.problem.substr(start);
}

std::vector<Feature> features_of(const Finding& finding, Worker& worker,
                                 const ShrinkSettings& settings) {
  return Probe(finding, worker, settings).features;
}

}  // namespace kernvet
