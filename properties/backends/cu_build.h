// Builds a .cu plug-in with nvcc. That takes seconds to minutes, so the library is kept, and used
// again until the file, a header that it includes, the compiler or a flag changes.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace kernvet {

// Returns the shared library. Throws InvalidInput with the compiler's messages, and Unsupported if
// there is no nvcc.
std::filesystem::path built_library(const std::filesystem::path& source,
                                    const std::vector<std::string>& options);

}  // namespace kernvet
