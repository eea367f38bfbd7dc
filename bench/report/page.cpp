#include "bench/report/page.h"

#include <fmt/format.h>

#include <algorithm>

namespace kernvet::report {
namespace {

std::string number(double value) {
  return value >= 1000 && value < 1e6 ? fmt::format("{:.0f}", value) : fmt::format("{:.3g}", value);
}
std::string small(double value) { return value == 0 ? "0" : fmt::format("{:.1e}", value); }

std::string_view label_of(const OpResult& op) {
  return op.failure ? "FAIL" : op.interrupted ? "STOPPED" : op.ok ? "PASS" : "NOT CHECKED";
}

std::vector<std::string> summary_of(const Report& report) {
  std::vector<std::string> lines;
  for (const auto& backend : report.backends) {
    std::map<std::string_view, std::vector<std::string>> ops;
    for (const OpResult& op : report.checks) {
      if (op.backend == backend.first) ops[label_of(op)].push_back(op.op);
    }
    for (const auto& [label, names] : ops)
      lines.push_back(fmt::format("{} {}: {}", label, backend.first, fmt::join(names, ", ")));
  }
  for (const std::string& gap : report.gaps) lines.push_back("INCOMPLETE " + gap);
  lines.insert(lines.end(), report.notes.begin(), report.notes.end());
  if (const auto late = std::ranges::count(report.speed, "the budget ran out", &SpeedRow::untimed))
    lines.push_back(fmt::format("{} of {} timings were left out when --budget ran out", late,
                                report.speed.size()));
  if (const auto& comparison = report.comparison) {
    for (const std::string& loss : comparison->losses) lines.push_back("LOSS " + loss);
    lines.insert(lines.end(), comparison->notes.begin(), comparison->notes.end());
    lines.push_back(fmt::format("against the old report: {} of {} figures are worse",
                                comparison->losses.size(), comparison->compared));
  }
  return lines;
}

std::string verdict_of(const Report& report) {
  const auto wrong = std::ranges::count_if(
      report.checks, [](const OpResult& op) { return op.failure.has_value(); });
  Index cases = 0;
  for (const OpResult& op : report.checks) cases += op.passed;
  switch (outcome_of(report)) {
    case Outcome::passed: return fmt::format("PASS: no wrong result in {} cases", cases);
    case Outcome::incomplete:
      return fmt::format("INCOMPLETE: no wrong result in {} cases, but not everything was checked",
                         cases);
    default:
      if (wrong == 0) return "FAIL: worse than the old report";
      return fmt::format("FAIL: {} of {} kernels {} wrong", wrong, report.checks.size(),
                         wrong == 1 ? "is" : "are");
  }
}

Section failure_section(const OpResult& op, const FailureResult& failure) {
  Section section{.title = fmt::format("Failure: {} on {}", op.op, op.backend),
                  .listing = failure.message + failure.diagnosis + "case:   " + failure.descriptor};
  if (failure.heat_map) section.figures.push_back(heat_figure(*failure.heat_map));
  return section;
}

Section checks_section(const Report& report) {
  Table table{
      {"Op", "Backend", "Verdict", "Passed", "Skipped", "Weak", "Largest error/allowance"}, {}, 3};
  for (const OpResult& op : report.checks) {
    table.rows.push_back({op.op, op.backend, std::string(label_of(op)), std::to_string(op.passed),
                          std::to_string(op.skipped), std::to_string(op.weak),
                          op.failure || op.passed == 0 ? "" : number(op.worst_ratio)});
  }
  return {.title = "Checks", .tables = {table}};
}

std::vector<std::string> cells_of(const SpeedRow& row, const SpeedRow* baseline) {
  if (row.seconds.empty()) return {row.backend, "not timed: " + row.untimed};
  const bool is_noise =
      baseline != nullptr && baseline != &row && row.is_within_noise_of(*baseline);
  return {row.backend,
          number(1e3 * row.median()),
          baseline != nullptr ? fmt::format("{:.2f}×{}", baseline->median() / row.median(),
                                            is_noise ? " (within noise)" : "")
                              : "",
          fmt::format("{} {}", number(row.rate()), row.unit()),
          row.share_of_peak ? fmt::format("{:.0f}%", 100 * *row.share_of_peak) : "",
          fmt::format("{:.0f}%", 100 * row.spread())};
}

Section speed_section(const Report& report) {
  Section section{
      .title = "Speed",
      .paragraphs = {fmt::format(
          "Each case is judged before it is timed, and backward=true times forward plus backward. "
          "Speed-up is over {}. The peak is this CPU's f32 FMA rate or its copy bandwidth, which a "
          "case that fits the cache can exceed. The spread is the interquartile range, and a "
          "speed-up "
          "that is no larger than the two spreads together is within noise.",
          report.backends[0].first)},
      .figures = length_figures(report)};
  std::vector<SpeedRow> rows = report.speed;
  std::ranges::stable_sort(rows, {},
                           [](const SpeedRow& row) { return std::tie(row.dtype, row.length); });
  for (const Op* op : all_ops()) {
    Table table{{"Backend", "Median ms", "Speed-up", "Rate", "Share of peak", "Spread"},
                {},
                1,
                std::string(op->name)};
    const SpeedRow* first = nullptr;  // of its case
    for (const SpeedRow& row : rows) {
      if (row.op != op->name) continue;
      if (first == nullptr || first->descriptor != row.descriptor) {
        first = &row;
        table.rows.push_back({row.descriptor});
      }
      const bool has_baseline =
          first->backend == report.backends[0].first && !first->seconds.empty();
      table.rows.push_back(cells_of(row, has_baseline ? first : nullptr));
    }
    if (first != nullptr) section.tables.push_back(table);
  }
  return section;
}

Section accuracy_section(const Report& report) {
  Section section{
      .title = "Accuracy",
      .paragraphs = {"On the random cases that every right backend ran. "
                     "Error/allowance and ulps (of the output's type) are the largest seen; the "
                     "relative RMS error and the bias (in ulps, positive away from "
                     "zero) are medians over cases."}};
  for (const Op* op : all_ops()) {
    std::vector<AccuracyRow> rows;
    std::ranges::copy_if(report.accuracy, std::back_inserter(rows),
                         [&](const AccuracyRow& row) { return row.op == op->name; });
    std::ranges::stable_sort(rows, {}, [&](const AccuracyRow& row) {
      return std::pair(std::ranges::find(op->schema.outputs(), row.output), row.dtype);
    });
    Table table{
        {"Output", "Type", "Backend", "Cases", "Error/allowance", "Ulps", "RMS error", "Bias"},
        {},
        3,
        std::string(op->name)};
    for (const AccuracyRow& row : rows) {
      table.rows.push_back({row.output, row.dtype, row.backend,
                            std::to_string(row.rms_by_case.size()), number(row.ratio),
                            number(row.ulps), small(row.rms), fmt::format("{:+.2f}", row.bias)});
    }
    if (!rows.empty()) section.tables.push_back(table);
  }
  return section;
}

Section fp8_section(const Report& report) {
  Table table{{"Values", "Format", "Scales", "Loss in an operand", "Loss in the product"}, {}, 3};
  std::vector<std::string> backends;
  for (const auto& backend : report.backends) {
    if (std::ranges::none_of(report.fp8, [&](const Fp8Row& row) {
          return row.kernel_error.contains(backend.first);
        }))
      continue;
    table.header.push_back("Error of " + backends.emplace_back(backend.first));
  }
  for (const Fp8Row& row : report.fp8) {
    auto& cells = table.rows.emplace_back(std::vector{
        row.values, row.format, row.scaling, small(row.operand_loss), small(row.product_loss)});
    for (const std::string& backend : backends)
      cells.push_back(row.kernel_error.contains(backend) ? small(row.kernel_error.at(backend))
                                                         : "");
  }
  return {.title = "FP8: quantization loss and kernel error",
          .paragraphs = {"Relative RMS, for a 64 × 512 × 64 product. The loss comes from "
                         "quantizing alone. A kernel's error is "
                         "against the exact product of the codes."},
          .tables = {table}};
}

Section run_section(const Report& report) {
  const Machine& machine = report.machine;
  Table table{{"What", "Value"},
              {{"Command", report.command},
               {"kernvet", report.version},
               {"Seed", std::to_string(report.seed)}},
              2};
  if (machine.threads > 0) {
    table.rows.insert(
        table.rows.end(),
        {{"Date", report.date},
         {"CPU", fmt::format("{}, {}, {} threads", machine.cpu, machine.simd, machine.threads)},
         {"Measured peaks", fmt::format("{:.0f} GFLOP/s FMA, {:.1f} GB/s copy",
                                        machine.peak_flops / 1e9, machine.copy_bandwidth / 1e9)},
         {"System", machine.system},
         {"Compiler", machine.compiler}});
  }
  for (const auto& [name, summary] : report.backends)
    table.rows.push_back({"Backend " + name, summary});
  return {.title = "This run", .tables = {table}};
}

}  // namespace

Page page_of(const Report& report) {
  Page page{outcome_of(report), verdict_of(report), summary_of(report)};
  for (const OpResult& op : report.checks) {
    for (const FailureResult& failure : op.failures())
      page.sections.push_back(failure_section(op, failure));
  }
  if (!report.speed.empty()) page.sections.push_back(speed_section(report));
  if (const std::vector<Figure> figures = tradeoff_figures(report); !figures.empty())
    page.sections.push_back({.title = "Accuracy against speed", .figures = figures});
  page.sections.push_back(checks_section(report));
  if (!report.accuracy.empty()) page.sections.push_back(accuracy_section(report));
  if (!report.fp8.empty()) page.sections.push_back(fp8_section(report));
  page.sections.push_back(run_section(report));
  return page;
}

}  // namespace kernvet::report
