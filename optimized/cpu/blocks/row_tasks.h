#pragma once

#include <algorithm>

#include "optimized/cpu/blocks/matrix_view.h"
#include "optimized/cpu/runtime/parallel.h"
#include "optimized/cpu/runtime/runtime.h"

namespace kernvet::cpu {

// Cuts rows into runs, by shape alone, and gives each thread `buffers` rows of f32 scratch.
class RowTasks {
 public:
  // `most` bounds the number of runs.
  RowTasks(Index rows, Index width, Index buffers, Index most = 1024)
      : rows_(rows),
        rows_each_(std::max(ceil_div(kLeastElements, width), ceil_div(rows, most))),
        stride_(round_up(width, kLanePad)),
        buffers_(buffers) {}

  Index count() const { return ceil_div(rows_, rows_each_); }
  Index run_of(Index row) const { return row / rows_each_; }
  Index stride() const { return stride_; }  // between one buffer and the next
  Index floats() const { return workers_for(count()) * buffers_ * stride_; }

  // Calls work(row, worker) for each row, in order within a run.
  template <class Work>
  void run_by_worker(const Work& work) const {
    parallel_for(count(), [&](Index task, int worker) {
      const Index end = std::min(rows_, (task + 1) * rows_each_);
      for (Index row = task * rows_each_; row < end; ++row) work(row, worker);
    });
  }

  // Calls work(row, the thread's buffers).
  template <class Work>
  void run(float* scratch, const Work& work) const {
    run_by_worker([&](Index row, int worker) { work(row, scratch + worker * buffers_ * stride_); });
  }

 private:
  static constexpr Index kLeastElements = 16384;  // fewer would not pay for waking a thread

  Index rows_, rows_each_, stride_, buffers_;
};

}  // namespace kernvet::cpu
