// What report.json holds. Users keep these files: add fields with defaults, and
// never rename one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <cmath>
#include "properties/run/record.h"

namespace kernvet::report {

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

void to_json(nlohmann::json& to, const Report& report);

Report read_report(const std::string& path);  // throws InvalidInput

}  // namespace kernvet::report
