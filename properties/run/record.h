// A check's result as plain data, which is what `check --json` writes and Python reads. Users keep
// these files: add fields with defaults, and never rename one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "fixtures/io/json.h"
#include "properties/run/check.h"

namespace kernvet {

// An output as a grid of its rows by its last axis, each cell the largest error/allowance in it.
struct HeatMap {
  std::string output, shape, descriptor;
  std::vector<std::vector<double>> cells;  // capped at 1e30

  static std::optional<HeatMap> of(const Trial& failed, const std::string& descriptor);
};

struct FailureResult {
  std::string descriptor, message, diagnosis;
  std::vector<std::string> causes;
  std::optional<HeatMap> heat_map;
  std::string kind;
  std::vector<std::string> passes_with;  // presets and conventions
};

struct OpResult {
  std::string backend, op;
  bool ok = false, interrupted = false;
  Index passed = 0, skipped = 0, weak = 0;
  double worst_ratio = 0, seconds = 0;
  std::optional<FailureResult> failure;
  Index replaced = 0, left_out = 0;
  std::vector<std::string> refused;
  Reach reach;
  std::vector<FailureResult> further_failures;  // under --keep-going

  std::vector<FailureResult> failures() const;

  // A heat map takes another pass of the reference over the failing case, so it is left out
  // if the finding has used up its budget.
  static OpResult of(const std::string& backend, const CheckResult& result, bool heat_maps = true);
};

struct CheckRun {
  std::string backend;
  std::uint64_t seed = 0;
  std::string settings;  // whatever else decides the cases; the same in all shards of a run
  Shard shard;
  bool interrupted = false;
  std::vector<OpResult> ops;
};

void to_json(nlohmann::json& to, const OpResult& op);
void from_json(const nlohmann::json& from, OpResult& op);
void to_json(nlohmann::json& to, const CheckRun& run);
CheckRun read_check_run(const std::string& path);  // throws InvalidInput

}  // namespace kernvet
