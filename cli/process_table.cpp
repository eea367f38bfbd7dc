#include "cli/process_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace kernvet::cli {
namespace {

Index resident_bytes(pid_t process) {
  std::ifstream status(fmt::format("/proc/{}/status", process));
  Index bytes = 0, kilobytes = 0;
  for (std::string word; status >> word;) {
    if ((word == "RssAnon:" || word == "RssShmem:") && status >> kilobytes)
      bytes += kilobytes << 10;
  }
  return bytes;
}

}  // namespace

// A line is "id (name) state parent group ...", and the name may hold anything.
ProcessTable::ProcessTable() {
  for (const auto& folder : std::filesystem::directory_iterator("/proc")) {
    if (std::isdigit(folder.path().filename().string()[0]) == 0) continue;
    std::ifstream file(folder.path() / "stat");
    Row row{};
    std::string line;
    if (!(file >> row.id) || !std::getline(file, line, '\0')) continue;  // it has just ended
    char state = 0;
    if (std::istringstream(line.substr(line.rfind(')') + 1)) >> state >> row.parent >> row.group)
      rows_.push_back(row);
  }
}

Index ProcessTable::bytes_under(pid_t first) const {
  std::vector<pid_t> family{first};
  Index bytes = 0;
  for (std::size_t i = 0; i < family.size(); ++i) {
    bytes += resident_bytes(family[i]);
    for (const Row& row : rows_) {
      if ((row.parent == family[i] || row.group == family[i]) &&
          std::ranges::count(family, row.id) == 0)
        family.push_back(row.id);
    }
  }
  return bytes;
}

}  // namespace kernvet::cli
