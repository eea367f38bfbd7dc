#pragma once

#include <string>

#include "cli/commands.h"
#include "properties/run/check.h"

namespace kernvet::cli {

// The line or two that sum up an op's run.
std::string describe_result(const CheckResult& result, bool kept_going);

// A line on the model's settings that the kernel does not take; else empty.
std::string describe_unfollowed(const Op& op, const Limits& of_model, const Limits& of_kernel);

std::string describe_coverage(const CheckResult& result, const Limits& limits, bool in_full);

// The failure, and the command that replays it.
std::string describe_counts(const CheckResult& result);
std::string describe_finding(const Finding& finding, const CheckArguments& arguments);

}  // namespace kernvet::cli
