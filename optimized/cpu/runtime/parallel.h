// Work is cut into tasks by shape alone, and each output element belongs to one task. Threads only
// decide who runs a task, so results are the same to the bit for any thread count.
#pragma once

#include "support/integers.h"

namespace kernvet::cpu {

// Scratch rows are padded to this many floats: whole vectors on every target.
inline constexpr Index kLanePad = 16;

// Where a cut shows in the result's bits, large work is cut into this many tasks on any machine.
inline constexpr Index kWantedTasks = 64;

// How many threads parallel_for uses for this many tasks.
int workers_for(Index tasks);

// Work of fewer multiply-adds stays on the calling thread: sharing it would cost more than it
// saves.
inline constexpr double kLeastSharedWork = 1.5e5;

void run_tasks(Index tasks, bool shared, const void* context, void (*run)(const void*, Index, int));

// Calls work(task, worker), in no fixed order. `work` must not throw. `total` is the work
// of all tasks, in multiply-adds.
template <class Work>
void parallel_for(Index tasks, double total, const Work& work) {
  run_tasks(tasks, total >= kLeastSharedWork, &work,
            [](const void* context, Index task, int worker) {
              (*static_cast<const Work*>(context))(task, worker);
            });
}

// For tasks that are each worth a thread.
template <class Work>
void parallel_for(Index tasks, const Work& work) {
  parallel_for(tasks, kLeastSharedWork, work);
}

// Called on its own thread with the task count of each parallel_for, or 1 if that is not shared.
extern thread_local void (*task_observer)(Index tasks);

// The bytes of one core's second-level cache.
Index second_cache_bytes();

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
