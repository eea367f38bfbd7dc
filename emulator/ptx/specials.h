// The special registers, such as %tid.x.
#pragma once

#include <optional>

#include "emulator/ptx/kernel.h"

namespace kernvet::cuda::ptx {

class Block;

// One of our own, with a name that no PTX can spell.
inline constexpr std::string_view kDynamicSharedStart = "dynamic shared start";

std::optional<Special> special_named(std::string_view name);
Word value_of(Special special, const Block& block, int thread);

}  // namespace kernvet::cuda::ptx
