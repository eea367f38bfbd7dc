// A batch's files of jobs and of results. Each has one JSON object on a line.
#pragma once

#include <nlohmann/json.hpp>

#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "properties/run/run.h"

namespace kernvet::cli {

struct Job {
  nlohmann::json id;                   // a string or an integer
  std::vector<std::string> arguments;  // of `check`
  Index place = 0;  // among the file's lines that are not blank, so mending a bad one moves no job

  // The value of a flag such as --device, or nothing.
  std::optional<std::string> value_of(const std::string& flag) const;
};

struct JobsFile {
  std::vector<Job> jobs;
  std::vector<std::string> complaints;  // one for each bad line
};
JobsFile read_jobs(const std::filesystem::path& path);  // throws InvalidInput

// A verdict's place here is the exit status of `check` that it stands for.
inline constexpr std::array<std::string_view, 4> kVerdicts{"pass", "fail", "error", "not_checked"};

Exit status_of_result(const nlohmann::json& result);
// Its id as plain text.
std::string name_of_result(const nlohmann::json& result);

// How many results have each verdict.
class Tally {
 public:
  explicit Tally(const std::vector<nlohmann::json>& results = {});

  void add(const nlohmann::json& result);
  std::size_t total() const;
  Exit status() const;       // the worst; with no result, nothing was checked
  std::string text() const;  // such as "20 jobs: 17 pass, 2 fail, 0 error, 1 not_checked"

 private:
  std::array<std::size_t, kVerdicts.size()> counts_{};
};

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

// A lock on one shard of a file of results. It keeps a second run from doing the same jobs, and is
// released when the claim is destroyed or the process ends.
class ShardClaim {
 public:
  // Throws InvalidInput.
  ShardClaim(const std::filesystem::path& results_file, Index shard, Index shards);

 private:
  File file_;
};

// A kill may cut the last line short, and `may_be_cut_short` leaves out such a line. Throws
// InvalidInput if any other is no result.
std::vector<nlohmann::json> read_results(const std::filesystem::path& path,
                                         bool may_be_cut_short = false);
// The result is on the disk when this returns. Several processes may add to one file. Throws
// InvalidInput.
void append_result(const std::filesystem::path& path, const nlohmann::json& result);

}  // namespace kernvet::cli
