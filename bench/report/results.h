// What `check --json` and report.json hold. Users keep these files: add fields with defaults, and
// never rename one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <cmath>
#include "fixtures/io/json.h"
#include "properties/run/check.h"

namespace kernvet::report {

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

  static OpResult of(const std::string& backend, const CheckResult& result);
};

struct CheckRun {
  std::string backend;
  std::uint64_t seed = 0;
  std::string settings;  // whatever else decides the cases; the same in all shards of a run
  Shard shard;
  bool interrupted = false;
  std::vector<OpResult> ops;
};

struct AccuracyRow {
  std::string backend, op, output, dtype;
  double ratio = 0, ulps = 0;                 // the largest
  double rms = 0, bias = 0;                   // the median over cases
  std::map<std::string, double> rms_by_case;  // by a hash of the descriptor
};

struct Fp8Row {
  std::string format, scaling, values;
  double operand_loss = 0, product_loss = 0;   // relative RMS, from quantizing alone
  std::map<std::string, double> kernel_error;  // by backend, against the exact product of the codes
};

struct SpeedRow {
  std::string backend, op, dtype, descriptor;
  std::string series;  // the descriptor without its lengths, if it is one of a sweep
  Index length = 0;
  double flops = 0, bytes = 0;
  double rms = 0;               // of its least accurate output
  std::vector<double> seconds;  // of a call, in each repetition; sorted
  std::optional<double> share_of_peak;
  std::string untimed;  // why there are no seconds

  double median() const { return seconds[seconds.size() / 2]; }
  // The interquartile range, over the median.
  double spread() const {
    return (seconds[seconds.size() * 3 / 4] - seconds[seconds.size() / 4]) / median();
  }
  // Whether the ratio of the two medians could be chance.
  bool is_within_noise_of(const SpeedRow& other) const {
    return std::abs(std::log(median() / other.median())) <= spread() + other.spread();
  }
  double rate() const { return (flops > 0 ? flops : bytes) / median() / 1e9; }
  std::string_view unit() const { return flops > 0 ? "GFLOP/s" : "GB/s"; }
};

struct Machine {
  std::string cpu, simd, system, compiler;
  int threads = 0;
  double peak_flops = 0, copy_bandwidth = 0;
};

struct Comparison {
  Index compared = 0;
  std::vector<std::string> losses, notes;
};

struct Report {
  std::string version, command, date;
  std::uint64_t seed = 0;
  Machine machine;
  std::vector<std::pair<std::string, std::string>> backends;  // name, summary; the baseline first
  std::vector<OpResult> checks;
  std::vector<AccuracyRow> accuracy;
  std::vector<Fp8Row> fp8;
  std::vector<SpeedRow> speed;
  std::vector<std::string> gaps;  // what keeps the run from being whole
  std::vector<std::string> notes;
  std::optional<Comparison> comparison;
};

enum class Outcome { passed, failed, incomplete };
Outcome outcome_of(const Report& report);

void to_json(nlohmann::json& to, const CheckRun& run);
void to_json(nlohmann::json& to, const Report& report);

// These throw InvalidInput.
CheckRun read_check_run(const std::string& path);
Report read_report(const std::string& path);

}  // namespace kernvet::report
