#pragma once

#include "properties/worker/backend.h"

namespace kernvet {

namespace cpu {
struct LayerWorkspace;
}

Backend cpu_backend(std::string_view name, std::string_view simd_target);

// One direction alone. `saved` carries a layer's stages from forward to backward.
void run_cpu_pass(const Case& call, bool backward, cpu::LayerWorkspace& saved);

}  // namespace kernvet
