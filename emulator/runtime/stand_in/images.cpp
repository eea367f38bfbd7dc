#include "emulator/runtime/stand_in/images.h"

#include <lz4.h>
#include <zstd.h>

#include <algorithm>
#include <cstring>
#include <tuple>
#include <vector>

#include "emulator/machine/fault.h"
#include "emulator/ptx/syntax.h"
#include "emulator/runtime/stand_in/cubin.h"
#include "emulator/runtime/stand_in/linking.h"
#include "support/reject.h"

namespace kernvet::cuda::ptx {
namespace {

// This is __fatBinC_Wrapper_t, from CUDA's fatbinary_section.h.
struct FatWrapper {
  static constexpr const char* kMagic = "\xB1\x43\x62\x46";
  static constexpr int kLinked = 2;  // the version that nvcc -rdc makes
  int magic, version;
  const char* binary;
  const char* const* linked_from;  // the fat binary of each object file, and then a null
};

// NVIDIA does not document the next two. They are what its `fatbinary` tool writes.
struct FatHeader {
  static constexpr const char* kMagic = "\x50\xED\x55\xBA";
  std::uint32_t magic;
  std::uint16_t version, header_bytes;
  std::uint64_t entries_bytes;
};

struct FatEntryHeader {
  static constexpr std::uint16_t kPtx = 1, kCubin = 2;
  static constexpr std::uint64_t kLz4 = 0x2000, kZstd = 0x8000;
  static constexpr std::uint64_t kOneArch = 0x100000, kOneFamily = 0x200000;  // sm_90a, sm_100f
  std::uint16_t kind, version;
  std::uint32_t header_bytes;
  std::uint64_t padded_bytes;
  std::uint32_t compressed_bytes, options_offset;
  std::uint16_t minor, major;
  std::uint32_t arch, name_offset, name_bytes;
  std::uint64_t flags, reserved, plain_bytes;
};

struct FatEntry : FatEntryHeader {
  const char* payload;

  bool fits(const Gpu& gpu) const {
    const int own = static_cast<int>(arch);
    if ((flags & kOneArch) != 0) return own == gpu.arch;
    return own <= gpu.arch && ((flags & kOneFamily) == 0 || own / 10 == gpu.arch / 10);
  }
  auto preference() const {
    return std::tuple(arch, flags & kOneArch, flags & kOneFamily, kind == kPtx);
  }
  std::string contents() const;
};

std::string FatEntry::contents() const {
  if ((flags & (kLz4 | kZstd)) == 0) return {payload, padded_bytes};
  if (compressed_bytes > padded_bytes || plain_bytes > 4 * kMostTextBytes)
    reject("the fat binary is damaged: its entry for sm_{} has impossible sizes", arch);
  std::string plain(plain_bytes, '\0');
  const std::size_t made =
      (flags & kZstd) != 0
          ? ZSTD_decompress(plain.data(), plain.size(), payload, compressed_bytes)
          : LZ4_decompress_safe(payload, plain.data(), compressed_bytes, plain.size());
  if (made != plain.size())
    reject("the fat binary is damaged: its entry for sm_{} cannot be decompressed", arch);
  return plain;
}

template <class Header>
Header header_at(const char* bytes) {
  Header header;
  std::memcpy(&header, bytes, sizeof header);
  return header;
}

// The entries that hold PTX or a cubin, with the one that the driver would prefer first.
std::vector<FatEntry> entries_of(const char* binary) {
  const auto header = header_at<FatHeader>(binary);
  const char* next = binary + header.header_bytes;
  std::vector<FatEntry> entries;
  for (std::uint64_t left = header.entries_bytes; left >= sizeof(FatEntryHeader);) {
    FatEntry entry{header_at<FatEntryHeader>(next), nullptr};
    if (entry.header_bytes < sizeof(FatEntryHeader) || entry.header_bytes > left ||
        entry.padded_bytes > left - entry.header_bytes)
      reject("the fat binary is damaged: an entry runs past its end");
    entry.payload = next + entry.header_bytes;
    next = entry.payload + entry.padded_bytes;
    left -= entry.header_bytes + entry.padded_bytes;
    if (entry.kind == FatEntry::kPtx || entry.kind == FatEntry::kCubin) entries.push_back(entry);
  }
  std::ranges::stable_sort(entries, std::greater(), &FatEntry::preference);
  return entries;
}

// The driver prefers machine code that the GPU can run to any PTX.
RegisterCounts registers_in_fat_binary(const char* binary, const Gpu& gpu) {
  for (const FatEntry& entry : entries_of(binary)) {
    if (entry.kind == FatEntry::kCubin && entry.fits(gpu) && runs_machine_code_of(entry.arch, gpu))
      return registers_in_cubin(entry.contents().data(), gpu);
  }
  return {};
}

Code code_in_fat_binary(const char* binary, const Gpu& gpu) {
  std::string unfit;
  for (const FatEntry& entry : entries_of(binary)) {
    if (!entry.fits(gpu)) {
      if (entry.kind == FatEntry::kPtx)
        unfit = fmt::format(" (it has PTX for sm_{}, which --gpu may choose)", entry.arch);
      continue;
    }
    const std::string contents = entry.contents();
    if (entry.kind == FatEntry::kPtx) return {contents.substr(0, contents.find('\0'))};
    if (auto code = code_behind_cubin(contents.data())) return std::move(*code);
  }
  throw Lacking(
      fmt::format("the emulator lacks machine code, and this module has no PTX for sm_{0}{1}: if "
                  "it is yours, build it with "
                  "-gencode arch=compute_{0},code=compute_{0}",
                  gpu.arch, unfit));
}

Code with_registers(Code code, RegisterCounts registers) {
  code.registers = std::move(registers);
  return code;
}

Code code_in_wrapper(const FatWrapper& wrapper, const Gpu& gpu) {
  RegisterCounts registers = registers_in_fat_binary(wrapper.binary, gpu);
  if (wrapper.version != FatWrapper::kLinked)
    return with_registers(code_in_fat_binary(wrapper.binary, gpu), std::move(registers));
  std::vector<std::string> units;
  for (const char* const* binary = wrapper.linked_from; *binary != nullptr; ++binary)
    units.push_back(code_in_fat_binary(*binary, gpu).ptx);
  return {.ptx = link_ptx(units), .registers = std::move(registers)};
}

}  // namespace

Code code_in(const void* image, const Gpu& gpu) {
  const auto* bytes = static_cast<const char*>(image);
  if (bytes == nullptr) reject("the module's image is a null pointer");
  if (std::strncmp(bytes, FatWrapper::kMagic, 4) == 0)
    return code_in_wrapper(header_at<FatWrapper>(bytes), gpu);
  if (std::strncmp(bytes, FatHeader::kMagic, 4) == 0)
    return with_registers(code_in_fat_binary(bytes, gpu), registers_in_fat_binary(bytes, gpu));
  if (!is_cubin(bytes)) return {bytes};
  if (auto code = code_behind_cubin(bytes))
    return with_registers(std::move(*code), registers_in_cubin(bytes, gpu));
  throw Lacking(
      "the emulator lacks machine code, and this module is a cubin with no PTX: load its PTX "
      "instead, or compile it with -lineinfo");
}

}  // namespace kernvet::cuda::ptx
