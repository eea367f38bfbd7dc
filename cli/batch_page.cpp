#include "cli/batch_page.h"

#include <fmt/core.h>

#include "cli/batch_files.h"

namespace kernvet::cli {
namespace {

std::vector<std::string> row_of_result(const nlohmann::json& result) {
  Index cases = 0;
  double worst = 0;
  std::string why = result.value("stopped", "");
  for (const OpResult& op : result.value("ops", std::vector<OpResult>())) {
    cases += op.passed;
    worst = std::max(worst, op.worst_ratio);
    if (!op.reach.lacking.empty()) why = op.reach.lacking;
    if (op.failure) why = op.failure->message;
  }
  if (why.empty() && status_of_result(result) == Exit::bad_usage) why = result.value("output", "");
  return {name_of_result(result),
          result["verdict"],
          why.substr(0, why.find('\n')),
          std::to_string(cases),
          cases == 0 ? "" : fmt::format("{:.2g}", worst),
          fmt::format("{:.1f}", result.value("seconds", 0.0))};
}

}  // namespace

report::Page page_of_batch(const std::vector<nlohmann::json>& results) {
  report::Table table{
      .header = {"Job", "Verdict", "Why", "Cases passed", "Largest error/allowance", "Seconds"},
      .text_columns = 3};
  report::Page page{.outcome = report::Outcome::incomplete, .sections = {{.title = "Jobs"}}};
  for (const nlohmann::json& result : results) {
    table.rows.push_back(row_of_result(result));
    if (status_of_result(result) == Exit::passed) continue;
    page.sections.push_back({.title = fmt::format("{}: {}", name_of_result(result),
                                                  result["verdict"].get<std::string>()),
                             .listing = result.value("output", "")});
  }
  page.sections[0].tables = {table};
  const bool has_failure = std::ranges::count(results, Exit::failed, status_of_result) > 0;
  if (has_failure) page.outcome = report::Outcome::failed;
  const Tally tally(results);
  if (tally.status() == Exit::passed) page.outcome = report::Outcome::passed;
  constexpr const char* kWords[] = {"PASS", "FAIL", "NOT CHECKED"};
  page.verdict = fmt::format("{}: {}", kWords[static_cast<int>(page.outcome)], tally.text());
  return page;
}

}  // namespace kernvet::cli
