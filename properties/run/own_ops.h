// The user's own ops that a request names by address: FILE.py:OP, a KernelBench task, or a
// definition. These files are code, and this is the only way in which one is run.
#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "properties/worker/reference_process.h"

namespace kernvet {

struct OwnOpArguments {
  std::vector<std::string*> ops;      // an address among them is replaced by its op's name
  std::vector<std::string> settings;  // text that holds KEY=VALUE words, which may give sizes
  std::string workloads;
  std::string model;  // it is refused if any op is the user's own
  int caller = -1;    // a socket to the process that has the one op
};

std::vector<std::string*> places_of(std::vector<std::string>& ops);

// While it lives, the ops are in all_ops().
class OwnOps {
 public:
  explicit OwnOps(const OwnOpArguments& arguments);
  bool empty() const { return processes_.empty(); }

 private:
  std::list<ReferenceProcess> processes_;
  std::optional<OpScope> scope_;
};

// A line, if even the smallest case of an op of the user's own is slow. Otherwise empty.
std::string warning_if_slow(const Op& op);

}  // namespace kernvet
