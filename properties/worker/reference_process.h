// The Python process that evaluates a user's own op. The command runs it apart from the kernel, so
// a kernel that crashes cannot take the reference with it.
#pragma once

#include <memory>
#include <mutex>

#include "properties/op/own_op.h"
#include "properties/worker/process.h"

namespace kernvet {

class ReferenceProcess {
 public:
  // `request` is JSON: the op's address, and the sizes that the command line gives. With `caller`,
  // a socket, the process at its other end has the op already. Throws InvalidInput or Unsupported.
  explicit ReferenceProcess(const std::string& request, int caller = -1);

  const Op& op() const { return op_; }

 private:
  Parcel ask(const Parcel& question);

  std::unique_ptr<Process> process_;
  std::mutex guard_;
  std::string ending_;  // how the process ended, once it has
  Op op_;
};

}  // namespace kernvet
