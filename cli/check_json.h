#pragma once

#include <string>
#include <vector>

#include "properties/search/check.h"

namespace kernvet::cli {

// For --json; docs/checking.md lists the keys. Throws InvalidInput if it cannot write.
void write_json(const std::string& path, const std::string& backend, std::uint64_t seed,
                const std::vector<CheckResult>& results);

}  // namespace kernvet::cli
