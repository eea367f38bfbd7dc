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

// A step that is not private ends its way, and leads to kNoSite.
std::vector<Site> steps_after(const Kernel& kernel, Site site) {
  if (site == kNoSite) return {};
  const Step& step = kernel.steps[site];
  if (!is_private(step)) return {kNoSite};
  if (step.flow != Step::Flow::branch) return {site + 1};
  if (step.is_guarded) return {step.target, site + 1};
  return {step.target};
}

// Empty if no way ends.
std::deque<Site> shortest_way(const Kernel& kernel, Site from) {
  std::map<Site, Site> before{{from, from}};
  for (std::deque<Site> open{from}; !before.contains(kNoSite); open.pop_front()) {
    if (open.empty()) return {};
    for (const Site next : steps_after(kernel, open.front())) {
      if (before.emplace(next, open.front()).second) open.push_back(next);
    }
  }
  std::deque<Site> way{kNoSite};
  while (way.front() != from) way.push_front(before[way.front()]);
  return way;
}

}  // namespace

// The join is the first step of one way that no detour goes round.
std::optional<Fork> private_fork_at(const Kernel& kernel, Site site) {
  const std::deque<Site> way = shortest_way(kernel, site);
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
      for (const Site next : steps_after(kernel, at)) {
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

}  // namespace kernvet::cuda::ptx
