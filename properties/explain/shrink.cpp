#include "properties/explain/shrink.h"

#include <rapidcheck.h>

#include <set>

#include "properties/draw/simplify.h"
#include "properties/draw/trees.h"

namespace kernvet {
namespace {

using Accept = std::function<bool(const Replay&)>;

// Dropping earlier calls is tried first. Then one edit is made to every call alike, since stale
// state often needs equal shapes; and last, to each call alone.
std::vector<Replay> simpler_replays(const Replay& replay, const Limits& limits) {
  std::vector<Replay> candidates;
  const Replay earlier(replay.begin(), replay.end() - 1);
  rc::seq::forEach(rc::shrink::removeChunks(earlier), [&](Replay fewer) {
    fewer.push_back(replay.back());
    candidates.push_back(std::move(fewer));
  });
  const auto add = [&](std::size_t first, std::size_t end) {
    for (const Edit& edit : simplifications_of(replay[end - 1], limits)) {
      Replay candidate = replay;
      bool changed = false;
      for (std::size_t i = first; i < end; ++i) {
        changed = apply_within(limits, edit, candidate[i]);
        if (!changed) candidate[i] = replay[i];
      }
      if (changed) candidates.push_back(std::move(candidate));
    }
  };
  if (replay.size() > 1) add(0, replay.size());
  for (std::size_t i = 0; i < replay.size() && replay.size() <= 4; ++i) add(i, i + 1);
  return candidates;
}

// Moves to the first branch that `accepts` takes, until there is none or the deadline has passed.
template <class T>
bool descend(const rc::Shrinkable<T>& tree, Clock::time_point deadline, const Accept& accepts) {
  std::set<std::string> tried{to_string(Replay{tree.value()})};
  rc::Seq<rc::Shrinkable<T>> branches = tree.shrinks();
  while (const rc::Maybe<rc::Shrinkable<T>> branch = branches.next()) {
    if (Clock::now() >= deadline) return false;
    const Replay replay{branch->value()};
    if (!tried.insert(to_string(replay)).second || !accepts(replay)) continue;
    branches = branch->shrinks();
  }
  return true;
}

}  // namespace

bool shrink(const Replay& failing, const Limits& limits, Clock::time_point deadline,
            const Accept& still_fails) {
  if (failing.size() == 1) return descend(tree_of(failing[0], limits), deadline, still_fails);
  const auto simpler = [&](const Replay& replay) {
    return rc::seq::fromContainer(simpler_replays(replay, limits));
  };
  return descend(rc::shrinkable::shrinkRecur(failing, simpler), deadline, still_fails);
}

}  // namespace kernvet
