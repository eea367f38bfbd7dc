// TMA reaches global memory by a way of its own, the async proxy. So within a launch, TMA sees what
// a thread wrote only after a fence.proxy.async, and what TMA stored is there only after its thread
// has waited for it. This records those fences and waits, in the time of the block that made them.
#pragma once

#include <map>
#include <mutex>

#include "emulator/ptx/lanes.h"

namespace kernvet::cuda::ptx {

class Proxies {
 public:
  static constexpr int kFences = -1;  // stands for a thread

  // What the thread's TMA stores wrote before this time has landed; or, for kFences, what the
  // block's threads wrote before it is fenced.
  void settle(Word block, int thread, Word until) {
    const std::lock_guard lock(mutex_);
    settled_[{block, thread}] = until;
  }
  bool is_settled(Word block, int thread, Word time) const {
    const std::lock_guard lock(mutex_);
    const auto found = settled_.find({block, thread});
    return found != settled_.end() && time < found->second;
  }
  void clear() { settled_.clear(); }

 private:
  mutable std::mutex mutex_;
  std::map<std::pair<Word, int>, Word> settled_;
};

}  // namespace kernvet::cuda::ptx
