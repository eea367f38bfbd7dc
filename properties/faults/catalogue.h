// The planted faults, and the backends that carry them: `fault:OP.NAME`, and `sound:STYLE` for the
// same small kernels with no fault.
#pragma once

#include <span>
#include <string_view>

#include "properties/faults/small_kernels.h"
#include "properties/worker/backend.h"

namespace kernvet::faults {

std::span<const Fault> catalogue();  // by kind

Names sound_backend_names();

// Also loads the built-in backends.
Backend load_backend(std::string_view name);

}  // namespace kernvet::faults
