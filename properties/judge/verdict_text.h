#pragma once

#include <string>

#include "properties/judge/judge.h"

namespace kernvet {

std::string as_share(Index part, Index whole);  // "0.42%"

// "d_k: 3 of 80 elements are wrong", then the worst of them. Each line opens with `indent`.
std::string describe_failure(const OutputVerdict& output, std::string_view indent);

// The first wrong output in full, and the names of the others.
std::string describe_failures(const Verdict& verdict, std::string_view indent);

// One line for each output.
std::string describe_outputs(const Verdict& verdict, std::string_view indent);

}  // namespace kernvet
