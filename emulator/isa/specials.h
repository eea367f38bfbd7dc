// The special registers, such as %tid.x.
#pragma once

#include "emulator/ptx/translation.h"

namespace kernvet::cuda::ptx {

Special special_named(std::string_view name);  // null if there is none

}  // namespace kernvet::cuda::ptx
