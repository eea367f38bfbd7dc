#include <fmt/core.h>

#include <algorithm>

#include "bench/report/compare.h"
#include "bench/report/measure.h"
#include "bench/report/page.h"
#include "cli/batch_files.h"
#include "cli/batch_page.h"
#include "cli/commands.h"
#include "cli/text.h"
#include "fixtures/io/files.h"
#include "reference/spec/checks.h"
#include "support/duration.h"
#include "support/interrupt.h"

namespace kernvet::cli {
namespace {

report::Plan plan_of(const ReportArguments& arguments, const std::vector<std::string>& ops) {
  report::Plan plan{
      .backends = arguments.backends.empty() ? std::vector<std::string>{"cpu"} : arguments.backends,
      .ops = parse_ops(ops),
      .dtypes = parse_dtypes(arguments.dtypes),
      .model = Model::read(arguments.model, arguments.options),
      .seed = parse_seed("--seed", arguments.seed),
      .cases = arguments.cases,
      .budget = duration_in("--budget", arguments.budget),
      .timeout = duration_in("--timeout", arguments.timeout)};
  if (plan.cases < 1) reject("--cases is {}, expected 1 or more", plan.cases);
  for (const std::string& text : arguments.workloads) {
    for (const Descriptor& descriptor : parse_descriptors(text)) {
      generate(descriptor);
      plan.workloads.push_back(descriptor);
    }
  }
  for (const std::string& backend : plan.backends) {
    if (std::ranges::count(plan.backends, backend) > 1)
      reject("--backend {} is given twice", in_quotes(backend));
  }
  return plan;
}

Exit status_of(const report::Report& results) {
  switch (report::outcome_of(results)) {
    case report::Outcome::passed: return Exit::passed;
    case report::Outcome::failed: return Exit::failed;
    default: return Exit::nothing_checked;
  }
}

void write_page(const std::filesystem::path& folder, const report::Page& page) {
  io::write_atomically(folder / "report.md", {io::bytes_of(report::markdown_of(page))});
  io::write_atomically(folder / "index.html", {io::bytes_of(report::html_of(page))});
  for (const std::string& line : page.summary) fmt::print("{}\n", line);
  fmt::print("{}\n", page.verdict);
}

Exit report_on_batch(const ReportArguments& arguments) {
  std::vector<nlohmann::json> results;
  for (const std::string& file : arguments.items)
    std::ranges::move(read_results(file), std::back_inserter(results));
  make_folder(arguments.folder);
  write_page(arguments.folder, page_of_batch(results));
  fmt::print("wrote {} and report.md\n",
             (std::filesystem::path(arguments.folder) / "index.html").string());
  return Tally(results).status();
}

}  // namespace

Exit report_command(const ReportArguments& arguments) {
  if (std::ranges::any_of(arguments.items,
                          [](const auto& item) { return item.ends_with(".jsonl"); })) {
    if (!arguments.backends.empty() || !arguments.workloads.empty() || !arguments.against.empty())
      reject(
          "a batch's results are shown as they are, so they go without --backend, --case and "
          "--against");
    return report_on_batch(arguments);
  }
  std::vector<std::string> ops, shards;
  for (const std::string& item : arguments.items) {
    const bool is_file = item.find_first_of("./") != std::string::npos;
    (is_file ? shards : ops).push_back(item);
  }
  if (!shards.empty() &&
      (!ops.empty() || !arguments.backends.empty() || !arguments.workloads.empty()))
    reject("JSON files are merged as they are, so they go without ops, --backend and --case");
  const report::Plan plan = plan_of(arguments, ops);
  const std::optional<report::Report> old =
      arguments.against.empty() ? std::nullopt
                                : std::optional(report::read_report(arguments.against));
  report::Report results = shards.empty() ? report::Report() : report::merge(shards);
  const std::filesystem::path folder = arguments.folder;
  make_folder(folder);
  if (shards.empty()) {
    catch_interrupts();
    ProgressLine line;
    results = report::measure(plan, [&](const std::string& step) { line.show(step); });
  }
  results.command = arguments.command_line;
  results.version = KERNVET_VERSION;
  if (old) results.comparison = report::compare(*old, results);

  io::write_versioned_json(folder / "report.json", results);
  write_page(folder, report::page_of(results));
  fmt::print("wrote {}, report.md and report.json\n", (folder / "index.html").string());
  return interrupted() ? worse(status_of(results), Exit::interrupted) : status_of(results);
}

}  // namespace kernvet::cli
