#include <fmt/format.h>

#include "cli/commands.h"
#include "optimized/cpu/runtime/runtime.h"
#include "properties/faults/catalogue.h"
#include "support/error.h"

namespace kernvet::cli {

Exit backends_command() {
  for (const std::string_view name : builtin_backend_names()) {
    try {
      const BackendInfo info = load_builtin_backend(name).info;
      fmt::print("{:<14} available: {}\n{:<14} ops: {}\n", name, info.summary, "",
                 fmt::join(info.ops, ", "));
      if (name == "cpu") {
        fmt::print("{:<14} one SIMD target: cpu:{}\n", "",
                   fmt::join(cpu::simd_targets(), ", cpu:"));
      }
      if (name == "cuda") fmt::print("{:<14} without cuBLASLt: cuda:own\n", "");
      if (name.starts_with("cuda"))
        fmt::print("{:<14} warp-specialized attention, on an sm_90: {}:hopper\n", "", name);
      if (name.starts_with("cuda-"))
        fmt::print("{0:<14} as another GPU: {1}:sm_80, {1}:sm_89\n", "", name);
    } catch (const Unsupported& reason) {
      fmt::print("{:<14} unavailable: {}\n", name, reason.what());
    }
  }
  fmt::print(
      "\nTo try the checks themselves: {},\nand fault:NAME for each name in `kernvet faults "
      "--list`.\n",
      join(faults::sound_backend_names()));
  return Exit::passed;
}

}  // namespace kernvet::cli
