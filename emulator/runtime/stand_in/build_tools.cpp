// A program can be emulated only if it has its PTX, and links CUDA's runtime dynamically. No fixed
// flag brings that about for every build system and command line. But nvcc and the linker load this
// library too, as every program under `kernvet emulate` does, so their options are adjusted here
// before they start. What they build still runs on a real GPU.
#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <span>
#include <vector>

#include "emulator/runtime/environment.h"
#include "support/machine.h"
#include "support/names.h"

namespace kernvet::cuda::ptx {
namespace {

// Options such as `-gencode arch=compute_80,code=sm_80` and `-arch=native` keep only machine code.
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

// The shared runtime in the first of the folders that has one, or "". NVIDIA's Python packages
// have it only under its versioned name.
std::string shared_runtime_in(const std::vector<std::filesystem::path>& folders) {
  std::error_code ignored;
  for (const auto& folder : folders) {
    for (const char* name : {"libcudart.so", "libcudart.so.13", "libcudart.so.12"}) {
      if (exists(folder / name, ignored)) return folder / name;
    }
  }
  return "";
}

// nvcc links the runtime statically by default. CMake also does so in a program that it runs to
// find the GPU, whatever the project asks for.
void link_shared_runtime(std::span<char*> options) {
  std::vector<std::filesystem::path> searched;
  for (const std::string_view option : options) {
    if (option == "-static") return;
    if (option.starts_with("-L")) searched.emplace_back(option.substr(2));
  }
  for (char*& option : options) {
    const std::filesystem::path given = option;
    const std::string shared =
        given == "-lcudart_static" || given == "-lcudart" ? shared_runtime_in(searched)
        : given.filename() == "libcudart_static.a"        ? shared_runtime_in({given.parent_path()})
                                                          : "";
    if (!shared.empty()) option = strdup(shared.c_str());
  }
}

// GCC may pass all of the linker's options in a file, one on each line. The linker gets a copy.
void link_shared_runtime_in_file(char*& option) {
  std::vector<std::string> lines;
  std::ifstream file(option + 1);
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  std::vector<char*> given(lines.size());
  std::ranges::transform(lines, given.begin(), [](std::string& line) { return line.data(); });
  std::vector<char*> adjusted = given;
  link_shared_runtime(adjusted);
  if (adjusted == given) return;
  const std::string copy = fmt::format("/proc/self/fd/{}", memfd_create("options", 0));
  if (std::ofstream(copy) << join({adjusted.begin(), adjusted.end()}, "\n") << std::flush)
    option = strdup(("@" + copy).c_str());
}

// glibc gives a library's constructors the arguments that it then gives to main.
[[gnu::constructor]] void adjust_build_tool(int count, char** arguments) {
  const std::string_view tool = program_invocation_short_name;
  if (tool == "nvcc") {
    const std::string flags = flags_that_keep_ptx({arguments, arguments + count});
    setenv("NVCC_APPEND_FLAGS", (variable_or("NVCC_APPEND_FLAGS", "") + flags).c_str(), 1);
  }
  if (!contains(split(tool, "-."), "ld")) return;  // such as ld.gold, or x86_64-linux-gnu-ld
  const std::span<char*> options(arguments, count);
  link_shared_runtime(options);
  for (char*& option : options) {
    if (option[0] == '@') link_shared_runtime_in_file(option);
  }
}

}  // namespace
}  // namespace kernvet::cuda::ptx
