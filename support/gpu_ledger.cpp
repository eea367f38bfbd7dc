#include "support/gpu_ledger.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <system_error>

#include "support/machine.h"
#include "support/names.h"

namespace kernvet {
namespace {

constexpr const char* kLedgersVariable = "KERNVET_LEDGERS";

// A program that clears its environment still writes to the ledgers that it started with.
const std::string* const first_ledgers = new std::string(variable_or(kLedgersVariable, ""));

std::string open_ledgers() { return variable_or(kLedgersVariable, *first_ledgers); }

// Other processes can open a file that has no name by this path.
std::string path_of_descriptor(int descriptor) {
  return fmt::format("/proc/{}/fd/{}", getpid(), descriptor);
}

// If its reader has closed it, the path may by now lead to a file of the user's.
bool is_ledger(std::string_view path) {
  std::error_code ignored;
  return std::filesystem::read_symlink(path, ignored).native().starts_with("/memfd:kernvet ledger");
}

// Going through /proc takes longer than a small launch, and this process's own ledger needs none.
bool append_to_own(std::string_view path, const std::string& entry) {
  thread_local std::pair<dev_t, ino_t> last_ledger;
  int descriptor = -1;
  std::from_chars(path.data() + path.rfind('/') + 1, path.data() + path.size(), descriptor);
  struct stat file {};
  if (path != path_of_descriptor(descriptor) || fstat(descriptor, &file) != 0) return false;
  if (last_ledger != std::pair(file.st_dev, file.st_ino) && !is_ledger(path)) return false;
  last_ledger = {file.st_dev, file.st_ino};
  const iovec whole{const_cast<char*>(entry.c_str()), entry.size() + 1};
  return pwritev2(descriptor, &whole, 1, 0, RWF_APPEND) > std::ssize(entry);
}

}  // namespace

bool has_ledger() { return !open_ledgers().empty(); }

void write_to_ledgers(std::string_view kind, std::string_view text) {
  const std::string entry = fmt::format("{} {}", kind, text), paths = open_ledgers();
  for (const std::string_view path : split(paths, " ")) {
    if (append_to_own(path, entry) || !is_ledger(path)) continue;
    const int file = open(std::string(path).c_str(), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (file < 0) continue;
    const bool is_lost = write(file, entry.c_str(), entry.size() + 1) <= std::ssize(entry);
    close(file);
    if (is_lost) std::abort();  // going on would hide a finding
  }
}

bool GpuEntry::is_finding() const { return std::ranges::count(kFindingEntries, kind) > 0; }

std::optional<GpuEntry> GpuEntries::first_stop() const {
  for (const GpuEntry& entry : others) {
    if (entry.is_finding() || entry.kind == kGapEntry) return entry;
  }
  return std::nullopt;
}

GpuLedger::GpuLedger() : descriptor_(memfd_create("kernvet ledger", MFD_CLOEXEC)) {
  if (descriptor_ < 0) throw std::system_error(errno, std::generic_category(), "memfd_create");
}

GpuLedger::~GpuLedger() { close(descriptor_); }

std::string GpuLedger::variable() const {
  return fmt::format("{}={} {}", kLedgersVariable, path_of_descriptor(descriptor_), open_ledgers());
}

GpuEntries GpuLedger::take() const {
  GpuEntries entries;
  std::map<std::string, std::size_t> places;
  std::ifstream file(path_of_descriptor(descriptor_));
  for (std::string kind, text; std::getline(file, kind, ' ') && std::getline(file, text, '\0');) {
    if (kind == kLaunchEntry) {
      std::istringstream words(text);
      std::int64_t count = 0;
      for (std::string name; words >> name >> count;) entries.counts[name] += count;
    } else if (const auto [place, is_new] = places.emplace(kind + text, places.size()); is_new) {
      entries.others.push_back({kind, text});
    } else {
      ++entries.others[place->second].times;
    }
  }
  if (ftruncate(descriptor_, 0) != 0)
    throw std::system_error(errno, std::generic_category(), "ftruncate");
  return entries;
}

}  // namespace kernvet
