// One job of a batch: a `kernvet check` in a process of its own, within caps on time and memory.
#pragma once

#include "cli/batch_files.h"
#include "cli/process_table.h"
#include "properties/worker/process.h"

namespace kernvet::cli {

struct JobLimits {
  Seconds time;
  Index bytes;
};

// The start and the end of what a job's processes print.
class JobOutput {
 public:
  JobOutput();
  JobOutput(const JobOutput&) = delete;
  JobOutput& operator=(const JobOutput&) = delete;
  ~JobOutput();

  int descriptor() const { return pipe_[1]; }  // to write to
  void collect();                              // never waits
  std::string text() const;

 private:
  std::array<int, 2> pipe_{};
  std::string kept_;
  std::size_t dropped_ = 0;  // bytes from its middle
};

class RunningJob {
 public:
  RunningJob(const Job& job, const JobLimits& limits);

  void stop_if_past_limits(const ProcessTable& processes);
  // Its result, once it has ended.
  std::optional<nlohmann::json> poll();

 private:
  Job job_;
  JobLimits limits_;
  Clock::time_point start_ = Clock::now();
  std::string stopped_because_;
  Clock::time_point kill_at_ = Clock::time_point::max();
  std::shared_ptr<const std::string> folder_;
  JobOutput output_;
  Process process_;
};

// Call this early in main. It has a job's process end with its batch.
void enter_job_if_asked();

}  // namespace kernvet::cli
