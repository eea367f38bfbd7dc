// The machine's processes at one moment.
#pragma once

#include <sys/types.h>

#include <vector>

#include "support/integers.h"

namespace kernvet::cli {

class ProcessTable {
 public:
  ProcessTable();

  // The memory in use by a process, its descendants, and the process groups that they lead. Files
  // do not count, so neither do libraries.
  Index bytes_under(pid_t first) const;

 private:
  struct Row {
    pid_t id, parent, group;
  };
  std::vector<Row> rows_;
};

}  // namespace kernvet::cli
