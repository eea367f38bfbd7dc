#include "properties/faults/hunt.h"

namespace kernvet::faults {

bool applies(const Fault& fault, DType dtype) {
  if (fault.needs == Fault::Needs::f32) return dtype == DType::f32;
  return fault.needs != Fault::Needs::sixteen_bits || size_of(dtype) == 2;
}

CheckSettings hunt_settings(const Fault& fault, DType dtype, std::uint64_t seed) {
  const Limits limits{.pinned = {{"dtype", {std::string(name_of(dtype))}}},
                      .large = fault.needs == Fault::Needs::large,
                      .additions = true};
  return {.seed = seed, .cases = default_cases(fault.op(), limits), .limits = limits};
}

std::string backend_of(const Fault& fault) { return "fault:" + std::string(fault.name); }

}  // namespace kernvet::faults
