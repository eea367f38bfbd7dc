#include "emulator/ptx/fork.h"

#include <algorithm>
#include <deque>
#include <set>

namespace kernvet::cuda::ptx {
namespace {

bool is_private(const Step& step) {
  if (step.flow != Step::Flow::next) return step.flow == Step::Flow::branch;
  if (step.touches_memory) return !step.is_strong && (step.is_local || step.results > 0);
  return step.results > 0 && step.passes != Step::Passes::itself;
}

bool is_atomic(const Step& step) { return step.is_strong && step.results > 0; }

// Compilers combine a warp's atomics with votes and shuffles.
bool may_serve_atomic(const Step& step) {
  return is_private(step) || is_atomic(step) || step.flow == Step::Flow::meeting ||
         step.flow == Step::Flow::exit;
}

using IsAllowed = bool (*)(const Step& step);

// A step that is not allowed ends its way, and leads to kNoSite. All exits lead to the last one.
std::vector<Site> steps_after(const Kernel& kernel, Site site, IsAllowed is_allowed) {
  if (site == kNoSite) return {};
  const Step& step = kernel.steps[site];
  const auto last = static_cast<Site>(kernel.steps.size() - 1);
  if (!is_allowed(step) || site == last) return {kNoSite};
  if (step.flow == Step::Flow::exit) return {last, step.is_guarded ? site + 1 : last};
  if (step.flow != Step::Flow::branch) return {site + 1};
  if (step.is_guarded) return {step.target, site + 1};
  return {step.target};
}

// Empty if no way ends.
std::deque<Site> shortest_way(const Kernel& kernel, Site from, IsAllowed is_allowed) {
  std::map<Site, Site> before{{from, from}};
  for (std::deque<Site> open{from}; !before.contains(kNoSite); open.pop_front()) {
    if (open.empty()) return {};
    for (const Site next : steps_after(kernel, open.front(), is_allowed)) {
      if (before.emplace(next, open.front()).second) open.push_back(next);
    }
  }
  std::deque<Site> way{kNoSite};
  while (way.front() != from) way.push_front(before[way.front()]);
  return way;
}

// The join is the first step of one way that no detour goes round.
std::optional<Fork> fork_at(const Kernel& kernel, Site site, IsAllowed is_allowed) {
  const std::deque<Site> way = shortest_way(kernel, site, is_allowed);
  std::map<Site, std::size_t> places;
  for (const Site each : way) places.emplace(each, places.size());
  Fork fork;
  std::set<Site> detours;
  for (std::size_t place = 0, farthest = 0; place + 1 < way.size(); ++place) {
    fork.join = way[place];
    if (place > 0 && place == farthest) return fork;
    for (std::vector<Site> open{way[place]}; !open.empty();) {
      const Site at = open.back();
      open.pop_back();
      const Step& step = kernel.steps[at];
      std::copy_n(step.operands.begin(), step.results, std::back_inserter(fork.assigned));
      fork.writes_local_memory = fork.writes_local_memory || (step.is_local && step.results == 0);
      fork.has_atomic = fork.has_atomic || is_atomic(step);
      for (const Site next : steps_after(kernel, at, is_allowed)) {
        if (places.contains(next)) {
          farthest = std::max(farthest, places[next]);
        } else if (detours.insert(next).second) {
          open.push_back(next);
        }
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<Fork> private_fork_at(const Kernel& kernel, Site site) {
  return fork_at(kernel, site, is_private);
}

bool is_guard_of_atomic(const Kernel& kernel, Site site) {
  const std::optional<Fork> fork = fork_at(kernel, site, may_serve_atomic);
  if (fork && fork->has_atomic) return true;
  if (private_fork_at(kernel, site)) return false;
  // An atomic that comes first tests the value again, and so answers for what follows it.
  const auto goes_on = [](const Step& step) {
    return step.flow == Step::Flow::next && is_private(step);
  };
  return kernel.steps[site].run == nullptr &&
         is_atomic(*std::find_if_not(&kernel.steps[site + 1], &kernel.steps.back(), goes_on));
}

}  // namespace kernvet::cuda::ptx
