#include "properties/backends/cu_build.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <sstream>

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

std::string text_in(const fs::path& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

void run_nvcc(std::vector<std::string> command, const std::vector<std::string>& more) {
  const std::string source = fs::canonical(command.at(1));
  command.insert(command.end(), more.begin(), more.end());
  if (const std::optional<std::string> output = failure_of(std::move(command)))
    reject("nvcc could not build {}:\n{}", source, *output);
}

}  // namespace

fs::path built_library(const fs::path& source, const std::vector<std::string>& options) {
  const std::string users_flags =
      variable_or("NVCC_PREPEND_FLAGS", "") + " " + variable_or("NVCC_APPEND_FLAGS", "");
  std::vector<std::string> command{nvcc_path(), fs::absolute(source),      "-shared", "-Xcompiler",
                                   "-fPIC",     "--expt-relaxed-constexpr"};
  command.insert(command.end(), options.begin(), options.end());
  if (users_flags.find("-std") == std::string::npos) command.emplace_back("-std=c++20");

  std::string key = join({command.begin(), command.end()}, "\n") + users_flags +
                    variable_or("NVCC_CCBIN", "") + kPluginHeader;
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
  std::ofstream(header) << kPluginHeader;
  command.insert(command.end(), {"-I", folder});
  // The headers are looked up each time, since a new one may hide the one that was used before.
  run_nvcc(command, {"-M", "-MF", rule});
  std::string inputs =
      fmt::format("{}\n", fs::last_write_time(command[0]).time_since_epoch().count());
  for (const fs::path& file : prerequisites_in(rule))
    inputs += fmt::format("{:016x} {}\n", std::hash<std::string>()(text_in(file)), file.string());
  if (exists(library) && text_in(folder / "inputs.txt") == inputs) return library;

  fs::remove(library);
  run_nvcc(command, {"-o", unfinished});
  std::ofstream(folder / "inputs.txt") << inputs;
  fs::rename(unfinished, library);
  return library;
}

}  // namespace kernvet
