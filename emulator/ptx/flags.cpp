#include "emulator/ptx/flags.h"

#include <algorithm>
#include <unordered_set>

namespace kernvet::cuda::ptx {
namespace {

// Follows values back through registers. All of local memory counts as one more register.
class ValueSources {
 public:
  ValueSources(const Kernel& kernel, std::size_t registers)
      : kernel_(kernel), local_{static_cast<Word>(registers)}, writers_(registers + 1) {
    for (Site site = 0; site < kernel.steps.size(); ++site) {
      const Step& step = kernel.steps[site];
      for (int i = 0; i < step.results; ++i) writers_[step.operands[i].row].push_back(site);
      if (step.is_local && step.results == 0) writers_[local_.row].push_back(site);
    }
  }

  // The steps from `first` to `last` that these values come from.
  std::unordered_set<Site> of(std::vector<Operand> open, Site first = 0,
                              Site last = kNoSite) const {
    std::unordered_set<Site> found;
    for (std::unordered_set<Word> seen; !open.empty();) {
      const Operand value = open.back();
      open.pop_back();
      if (value.is_constant || !seen.insert(value.row).second) continue;
      for (const Site site : writers_[value.row]) {
        const Step& step = kernel_.steps[site];
        if (site < first || site > last || !found.insert(site).second) continue;
        if (step.is_local) open.push_back(local_);
        if (step.is_local || !step.touches_memory)
          open.insert(open.end(), step.operands.begin() + step.results, step.operands.end());
      }
    }
    return found;
  }

 private:
  const Kernel& kernel_;
  Operand local_;
  std::vector<std::vector<Site>> writers_;
};

// The steps of a loop that decide when it ends.
std::unordered_set<Site> sources_of_exit(const Kernel& kernel, const ValueSources& sources,
                                         Site first, Site last) {
  const auto leaves = [&](const Step& step) {
    return step.flow == Step::Flow::exit ||
           (step.flow == Step::Flow::branch && (step.target < first || step.target > last));
  };
  std::vector<Operand> guards;
  for (Site site = first; site <= last; ++site) {
    const Step &step = kernel.steps[site], &next = kernel.steps[site + 1];
    if (step.is_guarded && (site == last || leaves(step) || (leaves(next) && !next.is_guarded)))
      guards.push_back(step.guard);
  }
  return sources.of(guards, first, last);
}

}  // namespace

void tell_flags_from_data(Kernel& kernel, std::size_t registers) {
  std::vector<Step>& steps = kernel.steps;
  if (std::ranges::none_of(steps, &Step::reads_flag)) return;
  const ValueSources sources(kernel, registers);
  std::vector<std::pair<Site, Site>> polls;
  std::unordered_set<Site> relayed;
  for (Site site = 0; site < steps.size(); ++site) {
    const Step& step = steps[site];
    if (step.flow != Step::Flow::branch || step.target > site) continue;
    const std::unordered_set<Site> deciding = sources_of_exit(kernel, sources, step.target, site);
    if (std::ranges::any_of(
            deciding, [&](Site each) { return steps[each].is_strong || steps[each].reads_flag; }))
      polls.emplace_back(step.target, site);
    // One thread may poll global memory for its block, and hand the value on in shared memory.
    if (std::ranges::none_of(deciding, [&](Site each) { return steps[each].is_shared; })) continue;
    for (Site each = step.target; each < site; ++each) {
      if (steps[each].is_strong && !steps[each].is_shared) relayed.insert(each);
    }
  }
  std::vector<Operand> steering, stored;
  for (Site site = 0; site < steps.size(); ++site) {
    const Step& step = steps[site];
    if (step.touches_memory && !step.is_local)
      stored.insert(stored.end(), step.operands.begin() + step.results, step.operands.end());
    if (!step.is_guarded || step.touches_memory || step.results > 0) continue;
    // A compiler may move a loop's first test before it, as a branch into it or round it.
    const Site target = step.flow == Step::Flow::branch ? step.target : site;
    const auto meets = [&](const std::pair<Site, Site>& loop) {
      return std::min(site, target) <= loop.second && std::max(site + 1, target) >= loop.first;
    };
    if (std::ranges::any_of(polls, meets)) steering.push_back(step.guard);
  }
  const std::unordered_set<Site> polled = sources.of(steering);
  for (const Site site : sources.of(stored))
    steps[site].reads_flag =
        steps[site].reads_flag && (polled.contains(site) || relayed.contains(site));
}

}  // namespace kernvet::cuda::ptx
