// A check's result, as the lines that its user reads.
#pragma once

#include <map>
#include <string>

#include "properties/run/request.h"

namespace kernvet {

// The verdict on an op, as soon as one of its cases has failed.
std::string describe_first_failure(const CheckResult& result, double seconds);
// The verdict on one op at the end of its check, and for a pass, what it covers. It is empty if
// describe_first_failure has said it all.
std::string describe_result(const CheckResult& result, bool kept_going);
std::string describe_counts(const CheckResult& result);
std::string describe_coverage(const CheckResult& result, const Limits& limits, bool in_full,
                              const Caller& caller);
// The failure, its cause, and how to replay it.
std::string describe_finding(const Finding& finding, const CheckRequest& request,
                             const Caller& caller);

// A line that names the model's settings which the kernel does not take; empty if it takes them
// all.
std::string describe_unfollowed(const Op& op, const Limits& of_model, const Limits& of_kernel);

std::string describe_skips(const std::map<std::string, Index>& counts);  // the commonest reasons
std::string counted(Index count, std::string_view noun);                 // "1 case", "2 cases"

}  // namespace kernvet
