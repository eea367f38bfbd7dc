#include "properties/backends/cu_build.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>

#include "emulator/runtime/environment.h"
#include "properties/worker/process.h"
#include "reference/spec/checks.h"
#include "support/machine.h"

namespace kernvet {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPluginHeader =
#include "lists/plugin_h.inc"
    ;

fs::path nvcc_path() {
  const std::string folders = fmt::format("{}:{}/bin", variable_or("PATH", ""),
                                          variable_or("CUDA_HOME", "/usr/local/cuda"));
  for (const fs::path folder : split(folders, ":")) {
    if (access((folder / "nvcc").c_str(), X_OK) == 0) return folder / "nvcc";
  }
  throw Unsupported("building a .cu file takes nvcc, which is not in PATH or $CUDA_HOME/bin");
}

// Unlike a file's time of modification, this also moves when an older file is put in its place.
std::optional<std::pair<Index, Index>> time_of_change(const fs::path& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) return std::nullopt;
  return std::pair(status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

// The files after the colon of a rule for make, in which a backslash escapes a space.
std::vector<fs::path> prerequisites_in(const fs::path& rule) {
  std::ifstream file(rule);
  std::vector<fs::path> paths;
  bool is_after_colon = false;
  for (std::string word, rest; file >> word;) {
    while (word.size() > 1 && word.ends_with('\\') && file >> rest)
      word.replace(word.size() - 1, 1, " " + rest);
    if (is_after_colon && word != "\\") paths.emplace_back(word);
    is_after_colon = is_after_colon || word.ends_with(':');
  }
  return paths;
}

// The header is written when a build starts, so any file that changed later may not be in it.
bool is_up_to_date(const fs::path& library, const fs::path& header, std::vector<fs::path> files) {
  const auto start = time_of_change(header);
  return exists(library) && std::ranges::all_of(files, [&](const fs::path& file) {
           const auto changed = time_of_change(file);
           return file == header || (changed && changed < start);
         });
}

}  // namespace

fs::path built_library(const fs::path& source, const std::vector<std::string>& options) {
  const std::string users_flags =
      variable_or("NVCC_PREPEND_FLAGS", "") + " " + variable_or("NVCC_APPEND_FLAGS", "");
  std::vector<std::string> command{nvcc_path(), fs::absolute(source),      "-shared", "-Xcompiler",
                                   "-fPIC",     "--expt-relaxed-constexpr"};
  command.insert(command.end(), options.begin(), options.end());
  if (users_flags.find("-std") == std::string::npos) command.emplace_back("-std=c++20");

  std::string key = join({command.begin(), command.end()}, "\n") + users_flags + kPluginHeader;
  for (const char* variable : {"NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH"})
    key += variable_or(variable, "") + "\n";
  if (users_flags != " ") key += fs::current_path();  // they may hold relative paths
  const fs::path folder =
      cuda::ptx::cache_folder() / fmt::format("plug-ins/{:016x}", std::hash<std::string>()(key));
  const fs::path library = folder / "plugin.so", header = folder / "kernvet/plugin.h";
  const fs::path rule = folder / "plugin.d", unfinished = folder / "unfinished.so";
  std::error_code error;
  fs::create_directories(header.parent_path(), error);
  if (error) {
    throw Unsupported(fmt::format("cannot make {}: {}; name another folder in KERNVET_CACHE",
                                  folder.string(), error.message()));
  }

  const int lock = open(folder.c_str(), O_RDONLY | O_CLOEXEC);
  const std::shared_ptr<void> unlock(nullptr, [lock](void*) { close(lock); });
  flock(lock, LOCK_EX);
  std::vector<fs::path> inputs = prerequisites_in(rule);
  inputs.insert(inputs.end(), {source, command[0]});
  if (is_up_to_date(library, header, inputs)) return library;

  fs::remove(library);
  std::ofstream(header) << kPluginHeader;
  command.insert(command.end(), {"-I", folder, "-o", unfinished, "-MD", "-MF", rule});
  if (const std::optional<std::string> output = failure_of(std::move(command)))
    reject("nvcc could not build {}:\n{}", fs::canonical(source).string(), *output);
  fs::rename(unfinished, library);
  return library;
}

}  // namespace kernvet
