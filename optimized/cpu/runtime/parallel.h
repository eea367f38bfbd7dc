// Work is cut into tasks by shape alone, and each output element belongs to one task. Threads only
// decide who runs a task, so results are the same to the bit for any thread count.
#pragma once

#include "optimized/integers.h"

namespace kernvet::cpu {

// Scratch rows are padded to this many floats: whole vectors on every target.
inline constexpr Index kLanePad = 16;

// How many threads parallel_for uses for this many tasks.
int workers_for(Index tasks);

void run_tasks(Index tasks, const void* context, void (*run)(const void*, Index, int));

// Calls work(task, worker), handing tasks out in order. `work` must not throw.
template <class Work>
void parallel_for(Index tasks, const Work& work) {
  run_tasks(tasks, &work, [](const void* context, Index task, int worker) {
    (*static_cast<const Work*>(context))(task, worker);
  });
}

// Deals aligned pieces out of one block of scratch. Without a block, it only counts.
class Carver {
 public:
  explicit Carver(float* block = nullptr) : block_(block) {}

  float* take(Index floats) {
    float* piece = block_ == nullptr ? nullptr : block_ + used_;
    used_ += round_up(floats, kLanePad);
    return piece;
  }
  Index used() const { return used_; }

 private:
  float* block_;
  Index used_ = 0;
};

// Gives each thread its own scratch for a Worker(problem, carver).
template <class Worker, class Problem>
class PerWorker {
 public:
  PerWorker(const Problem& problem, Index tasks) : problem_(problem), workers_(workers_for(tasks)) {
    Carver counter;
    [[maybe_unused]] const Worker measured(problem, counter);
    floats_each_ = counter.used();
  }
  Index floats() const { return floats_each_ * workers_; }
  Worker make(float* scratch, int worker) const {
    Carver carver(scratch + worker * floats_each_);
    return {problem_, carver};
  }

 private:
  const Problem& problem_;
  Index workers_;
  Index floats_each_ = 0;
};

}  // namespace kernvet::cpu
