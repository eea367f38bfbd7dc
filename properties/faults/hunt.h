#pragma once

#include "properties/faults/catalogue.h"
#include "properties/run/check.h"

namespace kernvet::faults {

bool applies(const Fault& fault, DType dtype);

// A default `check` of the fault's op, in one working type. FP8 operands are drawn as usual.
CheckSettings hunt_settings(const Fault& fault, DType dtype, std::uint64_t seed);

std::string backend_of(const Fault& fault);

}  // namespace kernvet::faults
