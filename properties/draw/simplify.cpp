#include "properties/draw/simplify.h"

#include <rapidcheck.h>

#include <algorithm>

#include "properties/draw/fitting.h"
#include "support/error.h"

namespace kernvet {
namespace {

using Kind = OptionSpec::Kind;

std::vector<Index> smaller(Index value, Index least) {
  std::vector<Index> values;
  // Several of the smallest values are tried, since a size may have to divide another, or be even.
  for (Index small = least; small < std::min(value, least + 4); ++small) values.push_back(small);
  // A fault in the last partial tile still shows with one whole tile and the same remainder.
  for (Index tile = 8; tile + value % tile < value; tile *= 2)
    values.push_back(tile + value % tile);
  if (value > least) {
    rc::seq::forEach(rc::shrink::towards(value, least),
                     [&](Index each) { values.push_back(each); });
  }
  if (value - 2 > least) values.push_back(value - 2);
  return values;
}

class Edits {
 public:
  Edits(const Descriptor& descriptor, const Limits& limits) : d_(descriptor), limits_(limits) {
    add_resets();
    add_sizes();
    add_lists(d_.fields);
    add_lists(d_.options);
    add_strides();
    for (const std::uint64_t data : {1U, 2U, 3U}) {
      if (d_.fields.unsigned64("data") > data) set("data", data);
    }
  }
  const std::vector<Edit>& all() const { return edits_; }

 private:
  bool is_free(std::string_view name) const {
    const OptionSpec& spec = (d_.fields.knows(name) ? d_.fields : d_.options).spec(name);
    return spec.use != OptionSpec::Use::sampling || work_of(d_) <= kSmallWork / 10;
  }

  void set(std::string_view name, const OptionValue& value) {
    edits_.emplace_back(
        [name, value, &limits = limits_](Descriptor& d) { set_with_ties(d, limits, name, value); });
  }

  Integers allowed_below(std::string_view name, Index value) const {
    const OptionSpec& spec = *setting_named(*d_.op, limits_.leader_of(*d_.op, name));
    const Pin pin = limits_.pin_of(spec);
    Integers values = smaller(value, std::max<Index>(spec.least, 1));
    for (const std::string& word : pin) {
      if (const std::optional<Range> range = range_in(word))
        values.push_back(range->nearest(value - range->step));
    }
    for (Index& each : values) each = nearest_in(pin, each).value_or(each);
    std::erase_if(values, [&](Index each) { return each >= value || each < 1; });
    return values;
  }

  void add_resets() {
    if (!d_.strides.empty()) edits_.emplace_back([](Descriptor& d) { d.strides.clear(); });
    for (Options Descriptor::*group : {&Descriptor::options, &Descriptor::fields}) {
      for (const OptionSpec& spec : (d_.*group).specs()) {
        const std::string_view name = spec.name;
        if ((d_.*group).is_default(name) || !is_free(name)) continue;
        edits_.emplace_back([name, group, &spec, &limits = limits_](Descriptor& d) {
          set_with_ties(d, limits, name, spec.fallback);
          if (!limits.pinned.contains(name)) (d.*group).reset(name);
        });
        // A pinned setting can only become one of the values that come earlier in its pin.
        for (const std::string& word : spec.kind == Kind::integer ? Pin() : limits_.pin_of(spec)) {
          if (matches(d_, name, word)) break;
          edits_.emplace_back([=](Descriptor& d) { d.set_text(name, word); });
        }
      }
    }
  }

  void add_sizes() {
    std::vector<std::pair<std::string_view, Index>> sizes;
    for (const Options* group : {&d_.fields, &d_.options}) {
      for (const OptionSpec& spec : group->specs()) {
        const auto* value = std::get_if<Index>(&group->value(spec.name));
        if (value == nullptr || *value <= 1 || !is_free(spec.name) ||
            spec.use == OptionSpec::Use::sampling)
          continue;
        sizes.emplace_back(spec.name, *value);
        for (const Index size : allowed_below(spec.name, *value)) set(spec.name, size);
      }
    }
    // Sizes that depend on each other only shrink together: Hq with Hkv, or Sq with an equal Sk.
    for (std::size_t i = 0; i + 1 < sizes.size(); ++i) {
      const auto a = sizes[i], b = sizes[i + 1];
      const auto both = [&](Index first, Index second) {
        edits_.emplace_back([=, &limits = limits_](Descriptor& d) {
          set_with_ties(d, limits, a.first, first);
          set_with_ties(d, limits, b.first, second);
        });
      };
      if (a.second == b.second) {
        for (const Index size : allowed_below(a.first, a.second)) both(size, size);
      } else if (a.second % b.second == 0) {
        for (const Index size : allowed_below(b.first, b.second))
          both(a.second / b.second * size, size);
      }
    }
  }

  void add_lists(const Options& group) {
    for (const OptionSpec& spec : group.specs()) {
      if ((spec.kind != Kind::pair && spec.kind != Kind::list) || group.is_default(spec.name))
        continue;
      const Integers& list = group.integers(spec.name);
      for (std::size_t i = 0; i < list.size(); ++i) {
        Integers changed = list;
        if (spec.kind == Kind::list) {
          changed.erase(changed.begin() + static_cast<Index>(i));
        } else {
          changed[i] = std::get<Integers>(spec.fallback)[i];
        }
        if (changed != list) set(spec.name, changed);
        changed = list;
        for (const Index value : smaller(list[i], 0)) {
          changed[i] = value;
          set(spec.name, changed);
        }
      }
    }
  }

  void add_strides() {
    for (const auto& choice : d_.strides) {
      edits_.emplace_back([tensor = choice.first](Descriptor& d) { d.strides.erase(tensor); });
      for (const std::string_view word : split(choice.second, "+")) {
        if (word == choice.second) continue;
        edits_.emplace_back([tensor = choice.first, layout = std::string(word)](Descriptor& d) {
          d.strides[tensor] = layout;
        });
      }
    }
  }

  const Descriptor& d_;
  const Limits& limits_;
  std::vector<Edit> edits_;
};

}  // namespace

std::vector<Edit> simplifications_of(const Descriptor& descriptor, const Limits& limits) {
  return Edits(descriptor, limits).all();
}

bool apply_within(const Limits& limits, const Edit& edit, Descriptor& descriptor) {
  const std::string before = to_string(descriptor);
  try {
    edit(descriptor);
  } catch (const InvalidInput&) {  // below a size's least value
    return false;
  }
  return to_string(descriptor) != before && is_within(descriptor, limits);
}

}  // namespace kernvet
