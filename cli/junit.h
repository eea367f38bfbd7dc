// The result of `check` as JUnit XML, which CI services display.
#pragma once

#include <string>

#include "properties/run/record.h"

namespace kernvet::cli {

void write_junit(const std::string& path, const CheckRun& run);

}  // namespace kernvet::cli
