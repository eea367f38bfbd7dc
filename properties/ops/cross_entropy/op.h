#pragma once

#include "properties/op/case.h"
#include "reference/spec/cross_entropy.h"

namespace kernvet {

Op cross_entropy_definition();
Examples cross_entropy_examples();
CrossEntropyArgs cross_entropy_args(const Case& call);

}  // namespace kernvet
