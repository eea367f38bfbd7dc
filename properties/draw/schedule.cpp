#include "properties/draw/schedule.h"

#include <fmt/core.h>

#include <algorithm>

#include "properties/draw/fitting.h"
#include "properties/draw/recipe.h"
#include "properties/draw/whole_case.h"
#include "properties/op/additions.h"
#include "properties/op/requires_grad.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

constexpr Index kRepeatEvery = 8;
constexpr Index kFewRandomCases = 35;  // 40 with their repeats
constexpr std::uint64_t kFirstWithFrozenInputs = 4;
constexpr Index kAimedAttempts = 4;  // after these, a random case stands in

bool has_choice(const Limits& limits, std::string_view name) {
  const auto pinned = limits.pinned.find(name);
  return pinned == limits.pinned.end() || pinned->second.size() > 1 ||
         pinned->second[0].find(':') != std::string::npos;
}

Names working_type_names(const Limits& limits) {
  if (const auto pinned = limits.pinned.find("dtype"); pinned != limits.pinned.end())
    return {pinned->second.begin(), pinned->second.end()};
  Names names;
  for (const DType dtype : limits.working_types()) names.push_back(name_of(dtype));
  return names.empty() ? Names{"f32", "f16", "bf16"} : names;
}

// Returns one recipe for each type. If an op's operands may also be FP8, that counts as one more
// type: always at real sizes, and in the size classes only if the limits name an FP8 type.
Recipes type_recipes(const Op& op, const Limits& limits, bool is_real) {
  const std::string& fp8 = generator_of(op).with_fp8;
  const auto pinned = limits.pinned.find("fp8");
  const auto may_be = [&](const char* value, const std::vector<DType>& types) {
    return pinned != limits.pinned.end() ? std::ranges::count(pinned->second, value) > 0
                                         : limits.dtypes.empty() || !types.empty();
  };
  Recipes types;
  if (!fp8.empty() && !may_be("false", limits.working_types())) return {fp8};
  for (const std::string_view name : working_type_names(limits))
    types.push_back(fmt::format("dtype={}{}", name, fp8.empty() ? "" : " fp8=false"));
  if (!fp8.empty() && may_be("true", limits.fp8_types()) && (is_real || !limits.dtypes.empty()))
    types.push_back(fp8);
  return types;
}

// Combines the size classes of all axes, with at most one long axis in a case. Cases with two long
// axes are costly, so each generator lists those among its real sizes.
Recipes class_recipes(const Generator& generator, const Limits& limits) {
  Recipes all_short{""}, one_long;
  for (const SizeClasses& axis : generator.axes) {
    if (!has_choice(limits, axis.size)) continue;
    const auto extended = [&](const Recipes& recipes, const Names& classes) {
      Recipes longer;
      for (const std::string& recipe : recipes) {
        for (const std::string_view each : classes)
          longer.push_back(fmt::format("{} {}={}", recipe, axis.size, each));
      }
      return longer;
    };
    one_long = extended(one_long, axis.classes);
    if (!axis.long_class.empty() && !limits.small)
      one_long = one_long + extended(all_short, {axis.long_class});
    all_short = extended(all_short, axis.classes);
  }
  return all_short + one_long + generator.aimed;
}

// Drops each recipe that starts with an added setting, if the kernel has not asked for that
// setting.
Recipes without_withheld(Recipes recipes, const Op& op, const Limits& limits) {
  std::erase_if(recipes, [&](const std::string& recipe) {
    const auto pin = limits.pinned.find(name_in(recipe));
    return pin != limits.pinned.end() && is_added(op, pin->first) && pin->second.size() == 1 &&
           matches(Descriptor(op), pin->first, pin->second[0]);
  });
  return recipes;
}

Recipes shuffled(Recipes recipes, const Stream& random) {
  for (Index i = std::ssize(recipes) - 1; i > 0; --i)
    std::swap(recipes[i], recipes[random.below(i, i + 1)]);
  return recipes;
}

Recipes changes_within(const Op& op, const Limits& limits) {
  Recipes changes = generator_of(op).changes;
  if (const Names types = working_type_names(limits); types.size() > 1)
    changes.push_back("dtype=" + join(types, "|"));
  std::erase_if(changes, [&](const std::string& each) {
    // Turning on one of the exclusive settings turns off another, which would make two changes.
    return !has_choice(limits, name_in(each)) ||
           std::ranges::count(limits.exclusive, name_in(each)) > 0;
  });
  return changes;
}

void keep_one_exclusive(Draw& draw) {
  const Descriptor& d = draw.descriptor();
  Names given;
  for (const std::string& name : draw.limits().exclusive) {
    if (!d.is_default(name)) given.push_back(name);
  }
  if (given.size() < 2) return;
  const auto pinned =
      std::ranges::find_if(given, [&](std::string_view name) { return draw.is_pinned(name); });
  const std::string kept = pinned != given.end() ? std::string(*pinned) : draw.word(given);
  for (const std::string_view name : given) {
    if (name != kept) draw.reset(name);
  }
}

// Drops the case's relation if its further calls would change a setting that is pinned.
void keep_relation_within(const Limits& limits, Draw& draw) {
  const Op& op = *draw.descriptor().op;
  const auto& changed = generator_of(op).changed_by_relation;
  const auto own = changed.find(draw.descriptor().fields.word("relation"));
  for (const std::string_view name : own == changed.end() ? Names() : own->second) {
    for (const auto& [pinned, pin] : limits.pinned) {
      if ((pinned == name || std::ranges::count(pin, name) > 0) &&
          std::ranges::count(limits.from_model, pinned) == 0)
        draw.reset("relation");
    }
  }
}

void draw_frozen_inputs(Draw& draw) {
  if (!draw.limits().uses_autograd || draw.is_pinned("requires_grad")) return;
  const bool is_backward = draw.flag("backward");
  const Names inputs = differentiated_inputs(draw.descriptor());
  if (std::ssize(inputs) < (is_backward ? 2 : 1) || !draw.percent(is_backward ? 40 : 60)) return;
  // Each count is as likely as another, so that one frozen input among many is no rarity.
  // A kernel with no backward pass is never given an input that requires a gradient.
  Index count = 0;
  if (is_backward || (!draw.is_pinned("backward") && draw.percent(50)))
    count = draw.between(1, std::ssize(inputs) - (is_backward ? 1 : 0));
  Names listed = inputs;
  while (std::ssize(listed) > count)
    listed.erase(listed.begin() + draw.between(0, std::ssize(listed) - 1));
  draw.set("requires_grad", listed.empty() ? std::string(kNoGradients) : join(listed, "+"));
}

// Pins each required field to a value that the op's generator gives it in some other draw.
Limits with_required(const Op& op, Limits limits, Draw::Key key) {
  constexpr int kMostDraws = 2000;
  for (const std::string& field : std::vector(limits.required)) {
    for (int i = 0; !limits.pinned.contains(field); ++i) {
      if (i == kMostDraws) reject("no case of {} within these limits has {}", op.name, field);
      key.attempt += std::uint64_t{1} << 32;
      Draw draw(op, limits, {key.seed, key.shape, 0, key.attempt});
      generator_of(op).draw(draw);
      if (!draw.descriptor().is_default(field))
        limits.pinned[field] = {draw.descriptor().fields.text(field)};
    }
  }
  return limits;
}

// If every case must have a backward pass, turns off the flags that have none. Where the user asks
// for one of them too, it stays on, and the op then names the contradiction.
Limits without_forward_only(const Op& op, Limits limits) {
  const bool asks_for_fp8 = !limits.dtypes.empty() && limits.working_types().empty();
  if (limits.pin_of(*setting_named(op, "backward")) != Pin{"true"} || asks_for_fp8) return limits;
  for (const std::string_view flag : generator_of(op).forward_only)
    limits.pinned.try_emplace(std::string(flag), Pin{"false"});
  return limits;
}

Limits without_sizes(const Op& op, Limits limits) {
  std::erase_if(limits.pinned, [&](const auto& pin) { return is_size(op, pin.first); });
  return limits;
}

}  // namespace

Schedule::Schedule(const Op& op, Limits limits, std::uint64_t seed)
    : op_(op), limits_(std::move(limits)), seed_(seed) {
  if (!limits_.additions) withhold_additions(limits_, op, [](std::string_view) { return false; });
  refuse_contradictions(op, limits_);
  Generator generator = generator_of(op);
  if (generator.plan != nullptr && !limits_.random_only) generator.plan(op, limits_, generator);
  const Stream random(seed, "schedule");
  // Each pass over the recipes gives each one another type, so the first third of a run already has
  // every recipe.
  const auto in_types = [&](const Recipes& in_each, const Recipes& in_one, bool is_real) {
    const Recipes types = type_recipes(op, limits_, is_real);
    const Index type_count = std::ssize(types);
    std::vector<Slot> slots;
    for (Index pass = 0; pass < (limits_.brief ? 1 : type_count); ++pass) {
      const Recipes recipes = pass == 0 ? in_each + in_one : in_each;
      for (Index i = 0; i < std::ssize(recipes); ++i) {
        if (pass > 0 && recipes[i].find("dtype=") != std::string::npos) continue;
        const std::string& type = types[(i + pass + random.below(0, type_count)) % type_count];
        slots.push_back(
            {fmt::format("{} {} {} values=normal", recipes[i], type, generator.plain), is_real});
      }
    }
    return slots;
  };
  const auto taken = [&](const Recipes& recipes) { return without_withheld(recipes, op, limits_); };
  // The costliest sizes come last, so a fault that cheaper cases show is found without them.
  const Recipes real = shuffled(taken(generator.real), random) + taken(generator.landmarks);
  const std::vector<Slot> random_cases(limits_.large || limits_.brief ? kFewRandomCases
                                                                      : generator.random_cases);
  if (limits_.random_only) {
    mix({random_cases});
  } else if (limits_.large) {
    mix({random_cases});
    for (const auto& slots : {in_types({}, real + generator.real_once, true),
                              in_types(taken(generator.largest), {}, true)})
      slots_.insert(slots_.end(), slots.begin(), slots.end());
  } else {
    const bool gets_real = !limits_.small && !generator.real_only_on_request;
    mix({random_cases,
         in_types(shuffled(taken(class_recipes(generator, limits_)), random), generator.aimed_once,
                  false),
         gets_real ? in_types(real, generator.real_once, true) : std::vector<Slot>()});
  }
}

void Schedule::mix(const std::vector<std::vector<Slot>>& kinds) {
  std::multimap<double, const Slot*> by_place;
  for (const std::vector<Slot>& kind : kinds) {
    const double lead = &kind == &kinds.front() ? 0 : 0.9;
    for (std::size_t i = 0; i < kind.size(); ++i)
      by_place.emplace((static_cast<double>(i) + lead) / static_cast<double>(kind.size()),
                       &kind[i]);
  }
  const Recipes changes = limits_.random_only ? Recipes() : changes_within(op_, limits_);
  Index cheap = 0, repeats = 0;
  std::uint64_t changed = seed_;
  for (const auto& [place, slot] : by_place) {
    slots_.push_back(*slot);
    if (slot->is_real || ++cheap % (kRepeatEvery - 1) != 0) continue;
    Slot& repeat = slots_.emplace_back(*slot);
    repeat.repeats = true;
    if (repeats++ % 3 != 0 && !changes.empty()) repeat.change = changes[changed++ % changes.size()];
  }
}

Descriptor Schedule::at(Index index, Index attempt, const Limits& limits) const {
  const Slot& slot = slots_[index % round()];
  const auto own = static_cast<std::uint64_t>(index), shape = slot.repeats ? own - 1 : own;
  // A repeat with a changed setting keeps the earlier case's strides, since a kernel may key its
  // cached plans by them.
  Descriptor descriptor =
      drawn(attempt < kAimedAttempts ? slot : Slot(),
            {seed_, shape, slot.change.empty() ? own : shape, static_cast<std::uint64_t>(attempt)},
            limits);
  if (slot.change.empty() || attempt >= kAimedAttempts) return descriptor;
  if (!limits.pinned.contains("relation")) descriptor.fields.reset("relation");
  change(slot.change, limits, descriptor);
  return descriptor;
}

Descriptor Schedule::hollow(const std::string& recipe, Index index) const {
  const Recipes types = type_recipes(op_, limits_, true);
  const Slot slot{.recipe = fmt::format("{} {} {} values=normal", recipe,
                                        types[index % types.size()], generator_of(op_).plain),
                  .is_hollow = true};
  const auto own = static_cast<std::uint64_t>(index);
  Descriptor descriptor = drawn(slot, {seed_, own, own, 0}, limits_);
  descriptor.strides.clear();
  descriptor.fields.reset("relation");
  descriptor.set("values", "hollow");
  return descriptor;
}

Descriptor Schedule::drawn(const Slot& slot, const Draw::Key& key, const Limits& given) const {
  const std::string& recipe = slot.recipe;
  const auto draw_within = [&](const Limits& limits, const std::function<void(Draw&)>& finish) {
    const Stream random(seed_, fmt::format("recipe {} {}", key.shape, key.attempt));
    Limits aimed =
        following(recipe, op_, with_required(op_, without_forward_only(op_, limits), key), random);
    if (!recipe.empty()) {  // fast paths need dense tensors
      aimed.dense = true;
      aimed.large = false;
    }
    Draw draw(op_, aimed, key);
    generator_of(op_).draw(draw);
    if (draw.descriptor().fields.is_default("relation") && !draw.is_long() && draw.percent(14))
      draw.set("relation", "repeat");
    keep_one_exclusive(draw);
    draw.go_on_under(limits);
    draw.reconcile();
    keep_relation_within(limits, draw);
    finish(draw);
    if (const auto mend = generator_of(op_).mend) mend(draw);
    // The first cases ask for every gradient, so that a kernel that has none is told so plainly.
    if (recipe.empty() && key.shape >= kFirstWithFrozenInputs) draw_frozen_inputs(draw);
    return draw.descriptor();
  };
  return draw_within(given, [&](Draw& draw) {
    if (slot.is_hollow) return;
    const bool sized =
        std::ranges::any_of(given.pinned, [&](const auto& pin) { return is_size(op_, pin.first); });
    if (sized && work_of(draw.descriptor()) > kSmallWork) {
      const Descriptor as_meant = draw_within(without_sizes(op_, given), [](Draw&) {});
      halve_to_fit(draw, std::max(slot.is_real ? kRealWork : kSmallWork, 2 * work_of(as_meant)));
      draw.reconcile();
    }
    if (!draw.is_long() && !limits_.random_only && (sized || !recipe.empty()))
      make_affordable(draw, recipe.empty() ? kSmallWork / 2 : kSmallWork / 40);
    if (recipe.find(kJudgedWhole) != std::string::npos) make_whole_case(draw);
  });
}

}  // namespace kernvet
