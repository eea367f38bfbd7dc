#include "emulator/runtime/environment.h"

#include <fmt/core.h>

#include <cstdlib>

#include "support/error.h"
#include "support/machine.h"
#include "support/names.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr const char* kSuppressVariable = "KERNVET_SUPPRESS";

void put_first(const char* variable, const std::string& item, const char* separator) {
  const std::string others = variable_or(variable, "");
  if (!others.starts_with(item + separator) && others != item)
    setenv(variable, (others.empty() ? item : item + separator + others).c_str(), 1);
}

}  // namespace

std::filesystem::path stand_in_library() {
  const auto library = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path() /
                       "lib/kernvet/gpu/libcuda.so.1";
  if (!exists(library)) throw Unsupported(fmt::format("{} is missing", library.string()));
  return library;
}

std::filesystem::path cache_folder() {
  const std::string home = variable_or("HOME", std::filesystem::temp_directory_path());
  return std::filesystem::absolute(
      variable_or("KERNVET_CACHE", variable_or("XDG_CACHE_HOME", home + "/.cache") + "/kernvet"));
}

std::vector<SourceLine> suppressed_lines() {
  const std::string text = variable_or(kSuppressVariable, "");
  std::vector<SourceLine> lines;
  for (const std::string_view each : split(text, "\n")) {
    if (!each.empty()) lines.push_back(SourceLine::of(each));
  }
  return lines;
}

void suppress(const std::vector<std::string>& lines) {
  for (const std::string& each : lines) {
    SourceLine::of(each);
    put_first(kSuppressVariable, each, "\n");
  }
}

void emulate_in_children(const Gpu& gpu, std::uint64_t seed) {
  const std::filesystem::path folder = stand_in_library().parent_path();
  setenv(kGpuVariable, gpu.name().c_str(), 1);
  setenv(kSeedVariable, std::to_string(seed).c_str(), 1);
  setenv("KERNVET_CACHE", cache_folder().c_str(), 1);
  // LD_PRELOAD cannot hold a path with a space, so it has only the name.
  put_first("LD_LIBRARY_PATH", folder, ":");
  put_first("LD_PRELOAD", "libcuda.so.1", ":");
  put_first("PYTHONPATH", folder / "python", ":");               // for its sitecustomize.py
  put_first("PATH", folder / "python/kernvet_device/bin", ":");  // for its nvidia-smi
  setenv("TRITON_LIBCUDA_PATH", folder.c_str(), 1);
  put_first("NVCC_APPEND_FLAGS", "-lineinfo", " ");  // stand_in/build_tools.cpp does the rest
  // So that each tensor has exact bounds, also where kernvet_device cannot set the allocator.
  setenv("PYTORCH_NO_CUDA_MEMORY_CACHING", "1", 1);
  // Code that was built or tuned here must not be taken for a real GPU's, nor the other way round.
  setenv("TORCH_EXTENSIONS_DIR", (cache_folder() / "torch_extensions").c_str(), 0);
  setenv("TORCHINDUCTOR_CACHE_DIR", (cache_folder() / "inductor").c_str(), 0);
}

}  // namespace kernvet::cuda::ptx
