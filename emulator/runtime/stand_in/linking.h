// Joins the PTX of files that were compiled with nvcc -rdc. The emulator inlines calls by name
// within one module, so linking is done on the text, as nvcc lays it out.
#pragma once

#include <string>
#include <vector>

namespace kernvet::cuda::ptx {

std::string link_ptx(const std::vector<std::string>& units);  // throws InvalidInput

}  // namespace kernvet::cuda::ptx
