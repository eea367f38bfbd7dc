// The results of `check`, for other programs.
#pragma once

#include <string>
#include <vector>

#include "bench/report/results.h"

namespace kernvet::cli {

void write_json(const std::string& path, const report::CheckRun& run);
void write_junit(const std::string& path, const report::CheckRun& run);

}  // namespace kernvet::cli
