// Kernels run in a process of their own, so a crash or a hang is a finding like any other. The
// worker is this same executable, started again: a fork alone would inherit OpenMP's dead threads.
#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

#include "properties/core/protocol.h"

namespace kernvet {

// Every executable that makes a Worker calls this first in main. In a worker, it never returns.
void serve_if_worker(int argc, char** argv, const BackendLoader& load);

class Worker {
 public:
  // Throws InvalidInput or Unsupported if the backend does not load.
  explicit Worker(std::string backend);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { stop(); }

  const BackendInfo& info() const { return info_; }
  // Starts a new process first if the last one is gone. Throws Interrupted.
  Outcome call(const PlacedCase& placed, Seconds timeout, int threads = 0);
  // Ends the process, and with it any state that the kernel kept. Returns its wait status.
  int stop();

 private:
  void start();
  Channel::Message await(Seconds timeout);

  std::string backend_;
  BackendInfo info_;
  pid_t process_ = -1;
  std::unique_ptr<Channel> channel_;
};

}  // namespace kernvet
