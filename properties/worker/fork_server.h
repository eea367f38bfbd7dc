// Importing PyTorch takes longer than most checks. So a batch keeps Python processes that have done
// that, and each process that a job needs is forked from one; see python/kernvet/_fork_server.py.
//
// The job's driver still starts a child, which only stands in for the forked process: the two share
// a process group, and the child ends as that process does.
#pragma once

#include <string>
#include <vector>

#include "properties/worker/process.h"

namespace kernvet {

inline constexpr const char* kWorkerModule = "kernvet._worker";
inline constexpr const char* kReferenceModule = "kernvet._own.server";

// While it lives, the checks that this process starts use it for the module on that device.
class ForkServer {
 public:
  // `device` is as for --device. If that is emulated, `gpu` is its name, such as sm_80.
  ForkServer(const std::string& module, const std::string& device, const std::string& gpu);
  ForkServer(const ForkServer&) = delete;
  ForkServer& operator=(const ForkServer&) = delete;
  ~ForkServer();

 private:
  std::string variable_;
  Process process_;
  int inherited_;  // a copy of the socket, which children keep
};

// The command that runs a module of the kernvet package.
std::vector<std::string> python_command(const std::string& module, const std::string& device = "");
inline constexpr const char* kNeedsPythonPackage =
    "\n  It needs the Python package: pip install the repository, then use its kernvet command";

// Call this early in main. In the child that such a command starts, it never returns.
void stand_in_for_fork_if_asked(int argc, char** argv);

}  // namespace kernvet
