// Chooses the cases that a check of a user's own op aims at. They are of the same kinds as a
// built-in op's, but each kind has a budget, since a function may be cheap or may loop over time.
// A case that would cost too much has its largest sizes lowered, each within its class.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "properties/draw/fitting.h"
#include "properties/draw/generator.h"
#include "properties/op/own_op.h"

namespace kernvet {
namespace {

// The nanoseconds of one case, and of all the cases of its kind.
struct Budget {
  double each, all;
};
constexpr Budget kEdges{1e8, 3.5e9}, kClasses{3e8, 5e9}, kWideEdges{1.2e8, 2e9},
    kFarMeans{2e8, 1e9}, kReal{5e8, 3.5e9}, kLong{2e10, 9e9}, kLarge{7e8, 7e8}, kHuge{4e9, 3.5e9},
    kHugeWithGradients{kHuge.each, 5.6e9}, kLargest{3e10, 3e11};
constexpr double kMostBytes = 2.1e9;  // of a case, unless the run is --large

// The values that a size may take, in a recipe's words: first as wanted, and then ever cheaper.
using Ladder = std::vector<std::string>;

struct Aim {
  std::vector<Ladder> sizes;  // for each of the op's
  std::string rest;           // the recipe's other words
};

// Sizes a little past 2^first, 2^(first - 1), ... 2^last.
Ladder rungs(int first, int last) {
  Ladder words;
  for (int power = first; power >= last; --power) words.push_back(just_past(power));
  return words;
}

class Planner {
 public:
  Planner(const Op& op, const Limits& limits)
      : op_(op), own_(*as_own(op)), limits_(limits), sizes_(size_names(op)) {
    const Pin backward = limits.pin_of(*setting_named(op, "backward"));
    has_backward_ = has_gradients(op) && backward != Pin{"false"};
    may_be_forward_ = has_backward_ && backward != Pin{"true"};
    least_ = work_of(typical(all({"1"})));
    const auto types = limits.pinned.find("dtype");
    types_ = static_cast<double>(types != limits.pinned.end() ? types->second.size()
                                 : limits.dtypes.empty()      ? 3
                                                              : limits.dtypes.size());
  }

  void plan(Generator& generator) const {
    constexpr double kRandomBudget = 2.5e9, kUsualWork = 2e7;
    generator.random_cases =
        std::clamp<Index>(std::lround(kRandomBudget / (kUsualWork + least_)), 4, 100);
    spend(edges(), kEdges, generator.aimed, generator.aimed_once);
    spend(classes(), kClasses, generator.aimed, generator.aimed_once);
    if (limits_.small && !limits_.large) return;
    spend(wide_edges(), kWideEdges, generator.real, generator.real_once);
    spend(far_means(), kFarMeans, generator.real, generator.real_once);
    spend(real(), kReal, generator.real, generator.real_once);
    spend(long_loops(), kLong, generator.landmarks, generator.real_once);
    // These shapes come twice, for a kernel that keeps a packed copy of only its large weights.
    for (int turn = 0; turn < 2; ++turn)
      spend(spanning_aims(21, {""}, kLarge.each), kLarge, generator.landmarks, generator.real_once);
    // At this size, gradients are affordable only if few rows have an upstream one.
    const bool is_sparse = has_backward_ && !own_.independent_sizes.empty();
    const Recipes rests =
        is_sparse ? Recipes{"sparse_upstream=true", "backward=false"} : Recipes{"backward=false"};
    spend(spanning_aims(24, rests, kHuge.each), is_sparse ? kHugeWithGradients : kHuge,
          generator.landmarks, generator.real_once);
    generator.landmarks = generator.landmarks + own_.workloads;
    if (limits_.large) spend(largest(), kLargest, generator.largest, generator.real_once);
    generator.largest = generator.largest + own_.whole_workloads;
  }

 private:
  Aim all(const Ladder& ladder, const std::string& rest = "") const {
    return {std::vector(sizes_.size(), ladder), rest};
  }
  Aim with(std::size_t axis, const Ladder& ladder, Aim others) const {
    others.sizes[axis] = ladder;
    return others;
  }
  Index allowed(std::size_t axis, Index wanted) const {
    const OptionSpec& spec = *setting_named(op_, limits_.leader_of(op_, sizes_[axis]));
    return nearest_in(limits_.pin_of(spec), wanted).value_or(wanted);
  }
  bool is_independent(std::size_t axis) const {
    return std::ranges::count(own_.independent_sizes, sizes_[axis]) > 0;
  }

  // The case with each size at the mean of its words.
  Descriptor typical(const Aim& aim) const {
    Descriptor d(op_);
    for (std::size_t axis = 0; axis < sizes_.size(); ++axis) {
      const Names words = split(aim.sizes[axis][0], "|");
      Index sum = 0;
      for (const std::string_view word : words) sum += range_in(word)->first + range_in(word)->last;
      d.set(sizes_[axis], allowed(axis, (sum - 1) / (2 * std::ssize(words)) + 1));
    }
    const Names rest = split(aim.rest, " ");
    d.set("backward", has_backward_ && !(may_be_forward_ && contains(rest, "backward=false")));
    d.set("sample", contains(rest, "sample=true"));
    d.set("sparse_upstream", contains(rest, "sparse_upstream=true"));
    return d;
  }

  bool fits(const Aim& aim, double most) const {
    const Descriptor d = typical(aim);
    return work_of(d) <= most + least_ && (limits_.large || effort_of(d).bytes <= kMostBytes);
  }

  // Lowers one size at a time, the one that saves the most, until the case fits or none is left.
  std::optional<Aim> fitted(Aim aim, double most) const {
    while (!fits(aim, most)) {
      std::optional<Aim> best;
      for (std::size_t axis = 0; axis < sizes_.size(); ++axis) {
        if (aim.sizes[axis].size() == 1) continue;
        const Aim lower = with(axis, {aim.sizes[axis].begin() + 1, aim.sizes[axis].end()}, aim);
        const auto rank = [&](const Aim& each) {
          Index largest = 0;
          const Descriptor d = typical(each);
          for (const std::string_view size : sizes_) largest = std::max(largest, d.size(size));
          return work_of(d) * std::sqrt(static_cast<double>(largest));
        };
        if (!best || rank(lower) < rank(*best)) best = lower;
      }
      if (!best) return std::nullopt;
      aim = *best;
    }
    return aim;
  }

  // Takes the aims in their order of importance, each in one type while the budget lasts, and the
  // first whatever it costs. What is left of the budget runs the first ones in every type.
  void spend(const std::vector<Aim>& aims, Budget budget, Recipes& in_each, Recipes& in_one) const {
    std::vector<std::pair<double, std::string>> taken;
    std::set<std::string> seen;
    for (const Aim& wanted : aims) {
      const std::optional<Aim> aim =
          fitted(wanted, seen.empty() ? budget.each : std::min(budget.each, budget.all));
      if (!aim) continue;
      const Descriptor d = typical(*aim);
      const double work = work_of(d);
      if ((work > budget.all && !seen.empty()) || !seen.insert(to_string(d) + aim->rest).second)
        continue;
      std::string recipe;
      for (std::size_t axis = 0; axis < sizes_.size(); ++axis)
        recipe += fmt::format("{}={} ", sizes_[axis], aim->sizes[axis][0]);
      taken.emplace_back(work, recipe + aim->rest);
      budget.all -= work;
    }
    for (const auto& [work, recipe] : taken) {
      if (const double more = (types_ - 1) * work; more <= std::max(budget.all, 0.0)) {
        budget.all -= more;
        in_each.push_back(recipe);
      } else {  // f32 shows the smallest errors, so it is the type of most of these
        in_one.push_back(recipe + (in_one.size() % 3 != 2 ? " dtype=f32" : ""));
      }
    }
  }

  // Each kind of edge values, with each axis in turn as `longest`.
  std::vector<Aim> edges_along(const Ladder& longest, const Ladder& others,
                               const char* rest) const {
    std::vector<Aim> aims;
    for (std::size_t axis = sizes_.size(); axis-- > 0;) {
      for (const std::string& edge : own_.edges)
        aims.push_back(with(axis, longest, all(others, edge + rest)));
    }
    return aims;
  }

  // Edge values in several tiles, ragged and aligned. The aligned cases are forward only, since
  // an output may be finite where the gradients are not.
  std::vector<Aim> edges() const {
    std::vector<Aim> aims;
    for (const std::string& edge : sizes_.empty() ? own_.edges : Recipes())
      aims.push_back({{}, edge});
    const std::vector<Aim> ragged = edges_along({"1025:1600", "513:700", "257:331", "129:190",
                                                 "65:99", "33:49", "17:25", "9:13"},
                                                {"5:9", "3:5", "2:3"}, ""),
                           aligned =
                               edges_along({"1024", "512", "256", "128", "64", "32", "16", "8"},
                                           {"8", "4", "2"}, " backward=false");
    for (std::size_t i = 0; i < ragged.size(); ++i)
      aims.insert(aims.end(), {ragged[i], aligned[i]});
    return aims;
  }

  // Kernels take other paths for rows that are too long for one block, such as a vocabulary's.
  std::vector<Aim> wide_edges() const {
    return edges_along(rungs(16, 13), {"2:3"}, " backward=false");
  }

  // A wide row's sum may err so much that a variance which cancels shows only in a narrow band of
  // means. That band depends on the width, so these values come at several widths.
  std::vector<Aim> far_means() const {
    std::vector<Aim> aims;
    for (const std::string& values : own_.for_variances) {
      for (const int power : {16, 13, 14, 15}) {
        const Aim few = all({"5:6", "2:3", "1:2"}, values + " backward=false");
        for (std::size_t axis = sizes_.size(); axis-- > 0;)
          aims.push_back(with(axis, rungs(power, power), few));
      }
    }
    return aims;
  }

  // Gives axis j the class a + b·j + c·j² (mod 5), for all a, b and c. Any three of five axes then
  // meet in every combination of classes, in 125 cases, and any two in the first 25.
  std::vector<Aim> classes() const {
    const Names of_built_ins = SizeClasses().classes;
    const auto top = [&](int place) { return std::string(of_built_ins[place]); };
    const std::vector<Ladder> ladders{{top(3), "256", "128", "64", "32", "16", "8"},
                                      {top(4), "65:131:2", "33:67:2", "17:35:2", "5:11:2"},
                                      {top(0)},
                                      {top(2), "16|32|48|64", "16|32", "16", "8"},
                                      {top(1), "2:7", "2:3"}};
    std::vector<Aim> aims;
    for (std::size_t row = 0; row < 125 && !sizes_.empty(); ++row) {
      const std::size_t a = row % 5, b = row / 5 % 5, c = row / 25;
      Aim& aim = aims.emplace_back();
      for (std::size_t j = 0; j < sizes_.size(); ++j)
        aim.sizes.push_back(ladders[(a + b * j + c * j * j + j / 5 * (b + c)) % 5]);
    }
    return aims;
  }

  // Each axis past the powers of two and at real widths, and each two axes long together.
  std::vector<Aim> real() const {
    const Aim few = all({"2:4", "1:2"});
    std::vector<Aim> aims;
    const auto for_each_axis = [&](const Ladder& ladder, const Aim& others) {
      for (std::size_t axis = 0; axis < sizes_.size(); ++axis)
        aims.push_back(with(axis, ladder, others));
    };
    for_each_axis(rungs(16, 16), few);
    for (std::size_t i = 0; i < sizes_.size(); ++i) {
      for (std::size_t j = 0; j < i; ++j)
        aims.push_back(with(i, rungs(9, 7), with(j, rungs(9, 7), all({"1:3"}))));
    }
    for_each_axis(rungs(10, 9), all({"8|9:17", "2:4", "1:2"}));
    for_each_axis({"768|1024|2048|4096"}, all({"8|16", "2|4", "1"}));
    for (const int power : {14, 12, 15, 13, 11, 9}) for_each_axis(rungs(power, power), few);
    return aims;
  }

  // A function that loops along an axis cannot afford real()'s lengths there. It still gets over
  // 1,024 steps, so that a kernel's state must cross the edges of its chunks.
  std::vector<Aim> long_loops() const {
    std::vector<Aim> aims;
    for (const char* rest : {"backward=false", ""}) {
      for (std::size_t axis = 0; axis < sizes_.size(); ++axis) {
        const Aim aim = with(axis, {"1040:1100", "530:560", "270:290"}, all({"2:4", "1:2"}, rest));
        if (!fits(with(axis, rungs(10, 10), aim), kReal.each)) aims.push_back(aim);
      }
    }
    return aims;
  }

  // Tensors of about 2^power elements or more, which these axes share evenly where the limits let
  // them. The case is sampled if one of the axes allows that.
  Aim spanning(const std::vector<std::size_t>& axes, int power, const std::string& rest) const {
    const bool is_sampled =
        std::ranges::any_of(axes, [&](std::size_t axis) { return is_independent(axis); });
    Aim aim = all({"1:2"}, rest + (is_sampled ? " sample=true" : " " + own_.for_long_sums));
    const double wanted = 1.07 * std::exp2(power);
    std::vector<double> lengths(axes.size(),
                                std::pow(wanted, 1.0 / static_cast<double>(axes.size())));
    for (std::size_t turn = 0; turn < 2 * axes.size(); ++turn) {
      const std::size_t i = turn % axes.size();
      double length = wanted;
      for (std::size_t j = 0; j < axes.size(); ++j) length /= j == i ? 1 : lengths[j];
      const Index own = allowed(axes[i], std::lround(std::ceil(length)));
      lengths[i] = static_cast<double>(own);
      aim.sizes[axes[i]] = {std::to_string(own)};
    }
    return aim;
  }

  // For all axes together and for each two, the largest tensors that fit, up to 2^most elements.
  // Each takes the first of `rests` with which it reaches that size.
  std::vector<Aim> spanning_aims(int most, const Recipes& rests, double budget) const {
    std::vector<std::vector<std::size_t>> groups(1);
    for (std::size_t i = 0; i < sizes_.size(); ++i) {
      groups[0].push_back(i);
      for (std::size_t j = 0; j < i; ++j) groups.push_back({j, i});
    }
    std::vector<Aim> aims;
    for (const std::vector<std::size_t>& axes : groups) {
      for (int power = most; power >= 18 && !axes.empty(); --power) {
        const auto found = std::ranges::find_if(rests, [&](const std::string& rest) {
          return fits(spanning(axes, power, rest), budget);
        });
        if (found == rests.end()) continue;
        aims.push_back(spanning(axes, power, *found));
        break;
      }
    }
    // Three axes of a matrix product make no large tensor together, so the largest go first.
    std::ranges::stable_sort(aims, std::greater(), [&](const Aim& aim) {
      return std::ilogb(effort_of(typical(aim)).bytes);
    });
    return aims;
  }

  std::vector<Aim> largest() const {
    std::vector<Aim> aims = spanning_aims(25, {""}, kLargest.each);
    for (std::size_t axis = 0; axis < sizes_.size(); ++axis)
      aims.push_back(with(axis, rungs(22, 11), all({"2:4", "1:2"})));
    return aims;
  }

  const Op& op_;
  const OwnOp& own_;
  const Limits& limits_;
  Names sizes_;
  bool has_backward_ = false, may_be_forward_ = false;
  double least_ = 0;  // the work of the smallest case
  double types_ = 1;  // how many the run has
};

}  // namespace

void plan_within_budget(const Op& op, const Limits& limits, Generator& generator) {
  Planner(op, limits).plan(generator);
}

}  // namespace kernvet
