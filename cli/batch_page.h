#pragma once

#include <nlohmann/json.hpp>

#include "bench/report/page.h"

namespace kernvet::cli {

// A table of all jobs, and then what each job that did not pass has printed.
report::Page page_of_batch(const std::vector<nlohmann::json>& results);

}  // namespace kernvet::cli
