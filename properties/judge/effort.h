// What judging a case would take, so that one that cannot be done is refused before it starts.
#pragma once

#include <string_view>

#include "properties/op/case.h"
#include "properties/op/sampling.h"

namespace kernvet {

struct Effort {
  double seconds = 0;  // on one core
  double bytes = 0;
};

// Of judging every element. The bytes include the case's own.
Effort effort_of(const Case& call);

// The least of the machine's memory, its control group's limit and the process's own.
double usable_bytes();

// Throws Unsupported, with what is needed, if that does not fit or would take over two hours.
void refuse_if_too_large(const Effort& effort);
// The same for a stored case. `how_to_sample` is the caller's flag for that, to advise it.
void refuse_to_judge_if_too_large(const Case& call, const Sampling& sampling,
                                  std::string_view how_to_sample);

}  // namespace kernvet
