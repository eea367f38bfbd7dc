#pragma once

#include "properties/run/check.h"

namespace kernvet {

// Runs an op's hollow cases, which have real sizes and no values, and adds them to `result`.
// One that is cheap, such as a few very wide rows or many thin ones, is run again with values.
// These cases are small already in all but their aim, so none is shrunk.
void run_hollow_cases(Worker& worker, const CheckSettings& settings, const Observer& observer,
                      CheckResult& result);

}  // namespace kernvet
