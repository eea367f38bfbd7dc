// Skimming runs only a few blocks of a launch, and only the start of a long one. That reaches sizes
// that the emulator could never finish, such as a tensor of 2^32 elements, and still checks the
// launch's limits and the addresses that those blocks form. No result of such a launch is judged.
//
// Memory that a skipped block might have written is unknown. A value that is loaded from it counts
// as undefined, and a block ends, with no finding, where it would use one for an address.
#pragma once

#include <array>
#include <vector>

#include "emulator/ptx/lanes.h"

namespace kernvet::cuda::ptx {

// Thrown to end a skimmed block.
struct UnknownValue {};

// The warp instructions that all of a skimmed launch's blocks share.
inline constexpr Index kSkimmedInstructions = 4'000'000;

// The numbers of the blocks to run: all of a small grid; else its corners, and those around a half,
// a quarter and so on of the way along each axis, where an offset crosses a power of two.
std::vector<Word> skimmed_blocks(const std::array<Word, 3>& grid);

}  // namespace kernvet::cuda::ptx
