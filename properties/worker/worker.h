// Kernels run in a process of their own, so a crash or a hang is a finding like any other. The
// worker is this same executable, started again: a fork alone would inherit OpenMP's dead threads.
#pragma once

#include <memory>
#include <string>

#include "properties/worker/protocol.h"
#include "support/gpu_ledger.h"

namespace kernvet {

inline bool is_python(const std::string& backend) {
  return backend.find(".py:") != std::string::npos;
}

// Every executable that makes a Worker calls this first in main. In a worker, it never returns.
void serve_if_worker(int argc, char** argv, const BackendLoader& load);

// Tells the workers that start from now on where their kernels run. Throws InvalidInput if none of
// these backends takes a device.
void pass_device_to_workers(const std::string& device, const std::vector<std::string>& backends);

class Process;

// The caller's own process was the worker, and it ended.
struct CallerLost : std::exception {
  std::string in_flight;  // the case that it was running
  explicit CallerLost(std::string descriptor) : in_flight(std::move(descriptor)) {}
};

class Worker {
 public:
  // Throws InvalidInput or Unsupported if the backend does not load.
  // With `caller`, a socket, the process at its other end is the worker. That one is never stopped
  // or timed out, and its death ends the run with CallerLost.
  explicit Worker(std::string backend, int caller = -1);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // One more of the same backend, which starts at its first call. A caller can have none.
  std::unique_ptr<Worker> another() const;

  const BackendInfo& info() const { return info_; }
  std::string in_flight;      // the descriptor being run, for CallerLost
  std::uint64_t seed = 1;     // of that descriptor's data
  std::string requires_grad;  // that descriptor's field
  std::string lacking;        // why the emulator could not run a call, until this is cleared
  // Starts a new process first if the last one is gone. Throws Interrupted.
  Outcome call(const PlacedCase& placed, Seconds timeout, int threads = 0, Index timed_calls = 0,
               int variant = 0);
  // A Python kernel's results are looked at again after its next few calls. This ends that for the
  // results so far.
  void forget_results() { recent_cases_.clear(); }
  // The descriptors of so many calls before the last one, in order, and apart from its own.
  std::vector<std::string> cases_before(Index calls) const;
  // The caller's kernel has left its process unfit for another call, and no new one can be had.
  bool is_spent() const { return is_spent_; }
  // Ends the process, and with it any state that the kernel kept. Returns its wait status.
  int stop();

 private:
  Worker();
  void start();
  Outcome await_outcome(Seconds timeout);

  std::string backend_;
  BackendInfo info_;
  bool is_caller_ = false;
  bool is_spent_ = false;
  std::vector<std::string> recent_cases_;  // `in_flight` of each of the latest calls
  GpuLedger ledger_;                       // of an emulated GPU in the process
  std::unique_ptr<Process> process_;
};

}  // namespace kernvet
