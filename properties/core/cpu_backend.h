#pragma once

#include "properties/core/backend.h"

namespace kernvet {

Backend cpu_backend(std::string_view name, std::string_view simd_target);

}  // namespace kernvet
