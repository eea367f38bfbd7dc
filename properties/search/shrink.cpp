#include "properties/search/shrink.h"

#include <rapidcheck.h>

#include <algorithm>
#include <set>

#include "properties/search/fitting.h"

namespace kernvet {
namespace {

using Kind = OptionSpec::Kind;

// One simplification, applied to every call of a replay alike: stale state often needs equal
// shapes.
using Edit = std::function<void(Descriptor&)>;

std::vector<Index> smaller(Index value, Index least) {
  std::vector<Index> values;
  // The smallest few, since a size may have to divide another, or be even.
  for (Index small = least; small < std::min(value, least + 4); ++small) values.push_back(small);
  // The same remainder over one tile, for a fault of the last one.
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
    if (spec.use == OptionSpec::Use::sampling && work_of(d_) > kSmallWork / 10) return false;
    return !limits_.pins(spec);
  }

  void set(std::string_view name, const OptionValue& value) {
    if (is_free(name)) edits_.emplace_back([=](Descriptor& d) { d.set(name, value); });
  }

  void add_resets() {
    if (!d_.strides.empty()) edits_.emplace_back([](Descriptor& d) { d.strides.clear(); });
    for (Options Descriptor::*group : {&Descriptor::options, &Descriptor::fields}) {
      for (const OptionSpec& spec : (d_.*group).specs()) {
        const std::string_view name = spec.name;
        if ((d_.*group).is_default(name) || !is_free(name)) continue;
        if (name == "dtype" && !limits_.allows(DType::f32)) continue;
        edits_.emplace_back([=](Descriptor& d) { (d.*group).reset(name); });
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
        for (const Index size : smaller(*value, std::max<Index>(spec.least, 1)))
          set(spec.name, size);
      }
    }
    // Sizes that depend on each other only shrink together: Hq with Hkv, or Sq with an equal Sk.
    for (std::size_t i = 0; i + 1 < sizes.size(); ++i) {
      const auto a = sizes[i], b = sizes[i + 1];
      const auto both = [&](Index first, Index second) {
        edits_.emplace_back([=](Descriptor& d) {
          d.set(a.first, first);
          d.set(b.first, second);
        });
      };
      if (a.second == b.second) {
        for (const Index size : smaller(a.second, 1)) both(size, size);
      } else if (a.second % b.second == 0) {
        for (const Index size : smaller(b.second, 1)) both(a.second / b.second * size, size);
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

std::vector<Replay> simpler_replays(const Replay& replay, const Limits& limits) {
  std::vector<Replay> candidates;
  const Replay earlier(replay.begin(), replay.end() - 1);
  rc::seq::forEach(rc::shrink::removeChunks(earlier), [&](Replay fewer) {
    fewer.push_back(replay.back());
    candidates.push_back(std::move(fewer));
  });
  const auto add = [&](const Edit& edit, std::size_t first, std::size_t end) {
    Replay candidate = replay;
    try {
      for (std::size_t i = first; i < end; ++i) edit(candidate[i]);
      candidates.push_back(std::move(candidate));
    } catch (const std::invalid_argument&) {  // below a size's least value
    }
  };
  const auto same_op = [&](const Descriptor& d) { return d.op == replay.back().op; };
  if (replay.size() > 1 && std::ranges::all_of(replay, same_op)) {
    const Edits edits(replay.back(), limits);
    for (const Edit& edit : edits.all()) add(edit, 0, replay.size());
  }
  for (std::size_t i = 0; i < replay.size() && replay.size() <= 4; ++i) {
    const Edits edits(replay[i], limits);
    for (const Edit& edit : edits.all()) add(edit, i, i + 1);
  }
  return candidates;
}

}  // namespace

Shrunk shrink(const Replay& failing, const Limits& limits, Clock::time_point deadline,
              const std::function<bool(const Replay&)>& still_fails) {
  const rc::Shrinkable<Replay> tree =
      rc::shrinkable::shrinkRecur(failing, [&](const Replay& replay) {
        return rc::seq::fromContainer(simpler_replays(replay, limits));
      });
  Shrunk result{failing};
  std::set<std::string> tried{to_string(failing)};
  rc::Seq<rc::Shrinkable<Replay>> candidates = tree.shrinks();
  while (const rc::Maybe<rc::Shrinkable<Replay>> candidate = candidates.next()) {
    if (Clock::now() >= deadline) return result;
    const Replay replay = candidate->value();
    if (!tried.insert(to_string(replay)).second || !still_fails(replay)) continue;
    result.replay = replay;
    ++result.steps;
    candidates = candidate->shrinks();
  }
  result.finished = true;
  return result;
}

}  // namespace kernvet
