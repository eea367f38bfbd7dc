// Makes nvcc keep the PTX that options such as `-gencode arch=compute_80,code=sm_80` would drop.
// No fixed flag in NVCC_APPEND_FLAGS suits every command line. But nvcc loads this library too, as
// every program under `kernvet emulate` does, so the flags are chosen here before it starts.
#include <fmt/core.h>

#include <cerrno>
#include <cstdlib>

#include "emulator/runtime/environment.h"
#include "support/machine.h"
#include "support/names.h"

namespace kernvet::cuda::ptx {
namespace {

std::string flags_that_keep_ptx(const Names& options) {
  std::string flags;
  const auto keep = [&](std::string_view arch) {
    flags += fmt::format(" -gencode=arch={0},code={0}", arch);
  };
  for (std::size_t i = 0; i < options.size(); ++i) {
    const std::string_view name = options[i].substr(0, options[i].find('='));
    // With these, nvcc makes no fat binary, or takes no further architecture.
    if (contains({"-ptx", "--ptx", "-cubin", "--cubin", "-dlto", "--dlink-time-opt", "-ltoir",
                  "--ltoir", "-optix-ir", "--optix-ir"},
                 name))
      return "";
    if (!contains({"-arch", "--gpu-architecture", "-gencode", "--generate-code"}, name)) continue;
    const bool is_apart = name == options[i] && i + 1 < options.size();
    for (const std::string_view word : split(options[is_apart ? i + 1 : i], "=,[]\"")) {
      if (word.starts_with("compute_")) keep(word);
      if (contains({"native", "all", "all-major"}, word))
        keep("compute_" + variable_or(kGpuVariable, "sm_80").substr(3));
    }
  }
  return flags;
}

// glibc passes a library's constructors the program's arguments.
[[gnu::constructor]] void keep_ptx_if_in_nvcc(int count, char** arguments) {
  if (program_invocation_short_name != std::string_view("nvcc")) return;
  const std::string flags = flags_that_keep_ptx({arguments, arguments + count});
  setenv("NVCC_APPEND_FLAGS", (variable_or("NVCC_APPEND_FLAGS", "") + flags).c_str(), 1);
}

}  // namespace
}  // namespace kernvet::cuda::ptx
