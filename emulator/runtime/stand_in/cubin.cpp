#include "emulator/runtime/stand_in/cubin.h"

#include <elf.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>
#include <vector>

#include "emulator/runtime/executor.h"
#include "support/reject.h"

namespace kernvet::cuda::ptx {
namespace {

struct Cubin {
  std::string_view bytes;
  std::map<std::string_view, std::string_view> sections;
  int arch = 0;
  bool is_linked = false;
};

// NVIDIA does not document .nv.info. It is a list of these, and its nvdisasm tool names them.
struct InfoRecord {
  static constexpr Elf64_Word kSectionType = SHT_LOPROC;
  static constexpr std::uint8_t kHasPayload = 4, kRegisterCount = 0x2F;
  struct OfFunction {
    std::uint32_t symbol, value;
  };
  std::uint8_t format, attribute;
  std::uint16_t payload_bytes;
};

template <class Record>
Record record_in(std::string_view section, std::size_t offset) {
  if (offset + sizeof(Record) > section.size())
    reject("the cubin is damaged: a record lies past the end of its section");
  Record record;
  std::memcpy(&record, section.data() + offset, sizeof record);
  return record;
}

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
  // Version 8 of the format moved the architecture to the flags' second byte.
  const Elf64_Word flags = header.e_flags >> (header.e_ident[EI_ABIVERSION] >= 8 ? 8 : 0);
  Cubin cubin{.arch = static_cast<int>(flags & 0xFF), .is_linked = header.e_type == ET_EXEC};
  for (const Elf64_Shdr& section : sections) {
    if (const Elf64_Word type = section.sh_type; type != SHT_PROGBITS && type != SHT_SYMTAB &&
                                                 type != SHT_STRTAB &&
                                                 type != InfoRecord::kSectionType)
      continue;
    cubin.sections[names + section.sh_name] = {image + section.sh_offset, section.sh_size};
    end = std::max(end, section.sh_offset + section.sh_size);
  }
  cubin.bytes = {image, end};
  return cubin;
}

struct CompiledCubins {
  std::mutex mutex;
  std::map<std::string, std::string, std::less<>> ptx;  // by the cubin's bytes
};

CompiledCubins& compiled_cubins() {
  static CompiledCubins all;
  return all;
}

std::optional<std::string> remembered_ptx(const Cubin& cubin) {
  CompiledCubins& compiled = compiled_cubins();
  const std::lock_guard lock(compiled.mutex);
  const auto found = compiled.ptx.find(cubin.bytes);
  return found != compiled.ptx.end() ? std::optional(found->second) : std::nullopt;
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

void remember_ptx_of(const char* image, std::string ptx) {
  const std::lock_guard lock(compiled_cubins().mutex);
  compiled_cubins().ptx[std::string(read_cubin(image).bytes)] = std::move(ptx);
}

std::optional<Code> code_behind_cubin(const char* image) {
  const Cubin cubin = read_cubin(image);
  if (auto ptx = remembered_ptx(cubin)) return Code{std::move(*ptx)};
  if (auto cached = ptx_in_triton_cache(cubin)) return Code{std::move(*cached), true};
  // This copy has no source lines, and each of its lines ends in a null.
  const auto copy = cubin.sections.find(".nv_debug_ptx_txt");
  if (copy == cubin.sections.end()) return std::nullopt;
  Code code{std::string(copy->second), is_written_like_triton(copy->second)};
  std::ranges::replace(code.ptx, '\0', '\n');
  return code;
}

RegisterCounts registers_in_cubin(const char* image, const Gpu& gpu) {
  Cubin cubin = read_cubin(image);
  RegisterCounts counts;
  if (!cubin.is_linked || !runs_machine_code_of(cubin.arch, gpu)) return counts;
  const std::string_view info = cubin.sections[".nv.info"], names = cubin.sections[".strtab"];
  for (std::size_t next = 0; next < info.size();) {
    const auto record = record_in<InfoRecord>(info, next);
    const std::size_t payload = next + sizeof record;
    next = payload + (record.format == InfoRecord::kHasPayload ? record.payload_bytes : 0);
    if (record.attribute != InfoRecord::kRegisterCount) continue;
    const auto [index, count] = record_in<InfoRecord::OfFunction>(info, payload);
    const auto symbol = record_in<Elf64_Sym>(cubin.sections[".symtab"], index * sizeof(Elf64_Sym));
    if (symbol.st_name >= names.size() || count > 255)
      reject("the cubin is damaged: a count of registers is impossible, or has no kernel");
    const std::string_view name = names.substr(symbol.st_name);
    if (count > 0) counts.emplace(name.substr(0, name.find('\0')), count);
  }
  return counts;
}

}  // namespace kernvet::cuda::ptx
