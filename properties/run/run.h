// The one way into a check: a request goes in, and a result comes out. The command builds its
// request from flags, and Python's kernvet.check sends one as JSON (see remote.h).
#pragma once

#include "properties/run/record.h"
#include "properties/run/request.h"

namespace kernvet {

// The values are the command's exit statuses.
enum class Exit { passed = 0, failed = 1, bad_usage = 2, nothing_checked = 3, interrupted = 130 };

// The status of a run that did several things. Bad usage outweighs a failure, and that the rest.
Exit worse(Exit a, Exit b);

struct RunResult {
  Exit status = Exit::passed;
  CheckRun record;
};

// Throws InvalidInput for a bad request, Unsupported if nothing can be checked here, and
// CallerLost.
RunResult run_check(CheckRequest request, Caller& caller);

// Inside a catch block: the status that the exception stands for, and what to tell the user.
std::pair<Exit, std::string> current_complaint();

}  // namespace kernvet
