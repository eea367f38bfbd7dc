// Reports from other results: the shards of one run, and an earlier report.
#pragma once

#include "bench/report/results.h"

namespace kernvet::report {

// From files of `check --json`, of any backends. Missing and interrupted shards become gaps. Throws
// InvalidInput if a backend's files are not of one run.
Report merge(const std::vector<std::string>& paths);

Comparison compare(const Report& old, const Report& now);

}  // namespace kernvet::report
