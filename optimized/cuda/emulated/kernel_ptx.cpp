#include "optimized/cuda/emulated/kernel_ptx.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "lists/cuda_files.h"

// The text of each file, ended by a zero, and one more zero after the last. CMakeLists.txt links it
// into other people's programs; in ours its address is null.
extern "C" [[gnu::weak]] const char kernvet_built_in_ptx[];

namespace kernvet::cuda {

KernelPtx::KernelPtx() {
  namespace fs = std::filesystem;
  const char* named = std::getenv("KERNVET_PTX");
  const bool is_named = named != nullptr && *named != '\0';
  if (const char* text = kernvet_built_in_ptx; text != nullptr && !is_named) {
    for (; *text != '\0'; text += std::strlen(text) + 1) add_file(text);
    return;
  }
  const fs::path folder =
      is_named ? named
               : fs::canonical("/proc/self/exe").parent_path().parent_path() / "share/kernvet/ptx";
#define KERNVET_FILE_NAME(name) #name ".ptx",
  for (const char* file : {KERNVET_EACH_CUDA_FILE(KERNVET_FILE_NAME)}) {
    if (!fs::exists(folder / file)) {
      throw Unsupported(fmt::format(
          "the CUDA kernels' PTX is missing: there is no {}. {}", (folder / file).string(),
          is_named ? "KERNVET_PTX names that folder; correct it, or unset it"
                   : "./run and pip install build it; with CMake alone, install nvcc 12.4 or "
                     "later and build with -DKERNVET_CUDA=PTX"));
    }
    add_file(ptx::read_ptx(folder / file));
  }
#undef KERNVET_FILE_NAME
}

void KernelPtx::add_file(std::string text) {
  constexpr std::string_view kEntry = ".entry ";
  File& file = files_.emplace_back();
  file.text = std::move(text);
  const char* at = file.text.c_str();
  while ((at = std::strstr(at, kEntry.data())) != nullptr) {
    at += kEntry.size();
    const std::string_view name(at, std::strcspn(at, "("));
    entries_.push_back({kernel_named_in(name), name, &file});
  }
}

std::pair<ptx::Module&, std::string> KernelPtx::find(const KernelId& kernel) {
  const auto entry = std::ranges::find(entries_, kernel, &Entry::id);
  if (entry == entries_.end()) {
    throw Unsupported(
        fmt::format("the PTX has no kernel {}<{}>; is it from another version of kernvet?",
                    kernel.name, kernel.variant));
  }
  File& file = *entry->file;
  if (!file.module) file.module.emplace(file.text);
  return {*file.module, std::string(entry->name)};
}

}  // namespace kernvet::cuda
