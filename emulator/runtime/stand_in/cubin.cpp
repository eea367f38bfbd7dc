#include "emulator/runtime/stand_in/cubin.h"

#include <elf.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>
#include <vector>

#include "emulator/runtime/executor.h"
#include "support/reject.h"

namespace kernvet::cuda::ptx {
namespace {

struct Cubin {
  std::string_view bytes;
  std::map<std::string_view, std::string_view> sections;
};

// CUDA's calls take no size, so the end is that of the last part which the headers describe.
Cubin read_cubin(const char* image) {
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof header);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_CUDA ||
      header.e_shentsize != sizeof(Elf64_Shdr) || header.e_shstrndx >= header.e_shnum)
    reject("the module is an ELF file, but no 64-bit cubin");
  std::vector<Elf64_Shdr> sections(header.e_shnum);
  std::memcpy(sections.data(), image + header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
  const char* names = image + sections[header.e_shstrndx].sh_offset;
  std::size_t end = std::max(header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr),
                             header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr));
  Cubin cubin;
  for (const Elf64_Shdr& section : sections) {
    if (section.sh_type != SHT_PROGBITS) continue;
    cubin.sections[names + section.sh_name] = {image + section.sh_offset, section.sh_size};
    end = std::max(end, section.sh_offset + section.sh_size);
  }
  cubin.bytes = {image, end};
  return cubin;
}

// Programs change these variables while they run, as Inductor does.
std::vector<std::filesystem::path> triton_caches() {
  std::vector<std::filesystem::path> caches;
  if (const char* cache = std::getenv("TRITON_CACHE_DIR")) caches.emplace_back(cache);
  for (const char* variable : {"TRITON_HOME", "HOME"}) {
    if (const char* home = std::getenv(variable))
      caches.push_back(std::filesystem::path(home) / ".triton/cache");
  }
  return caches;
}

// A cache has a folder for each compiled kernel, with files that are named after the kernel. So a
// folder costs one failed stat, unless it holds a kernel of that name and size.
std::optional<std::string> ptx_in_triton_cache(const Cubin& cubin) {
  constexpr std::string_view kCode = ".text.";
  constexpr std::size_t kLongestName = 150;  // Triton cuts a longer one
  std::vector<std::string> kernels;
  for (const auto& [name, contents] : cubin.sections) {
    if (name.starts_with(kCode)) kernels.emplace_back(name.substr(kCode.size(), kLongestName));
  }
  std::error_code ignored;
  for (const auto& cache : triton_caches()) {
    for (const auto& folder : std::filesystem::directory_iterator(cache, ignored)) {
      for (const std::string& kernel : kernels) {
        const std::string stem = folder.path().native() + '/' + kernel;
        if (std::filesystem::file_size(stem + ".cubin", ignored) == cubin.bytes.size() &&
            std::filesystem::exists(stem + ".ptx", ignored) &&
            read_ptx(stem + ".cubin") == cubin.bytes)
          return read_ptx(stem + ".ptx");
      }
    }
  }
  return std::nullopt;
}

// Triton states each kernel's exact number of threads, and passes it a pointer to scratch memory.
bool is_written_like_triton(std::string_view ptx) {
  return ptx.find(".reqntid") != ptx.npos && ptx.find(".ptr .global .align 1") != ptx.npos;
}

}  // namespace

bool is_cubin(const char* image) { return std::strncmp(image, ELFMAG, SELFMAG) == 0; }

std::optional<Code> code_behind_cubin(const char* image) {
  const Cubin cubin = read_cubin(image);
  if (auto cached = ptx_in_triton_cache(cubin)) return Code{std::move(*cached), true};
  // This copy has no source lines, and each of its lines ends in a null.
  const auto copy = cubin.sections.find(".nv_debug_ptx_txt");
  if (copy == cubin.sections.end()) return std::nullopt;
  Code code{std::string(copy->second), is_written_like_triton(copy->second)};
  std::ranges::replace(code.ptx, '\0', '\n');
  return code;
}

}  // namespace kernvet::cuda::ptx
