#include <fmt/core.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstring>

#include "cli/commands.h"
#include "emulator/runtime/environment.h"
#include "properties/worker/process.h"
#include "support/gpu_ledger.h"
#include "support/reject.h"

namespace kernvet::cli {
namespace {

constexpr std::size_t kMostShownEntries = 10;  // of findings, of gaps and of notes

std::vector<GpuEntry> entries_where(const GpuEntries& all, bool (*fits)(const GpuEntry&)) {
  std::vector<GpuEntry> chosen;
  std::ranges::copy_if(all.others, std::back_inserter(chosen), fits);
  return chosen;
}

// What a command did on the emulated GPU.
struct Emulated {
  Emulated(const GpuEntries& all, int its_status)
      : findings(entries_where(all, [](const GpuEntry& each) { return each.is_finding(); })),
        gaps(entries_where(all, [](const GpuEntry& each) { return each.kind == kGapEntry; })),
        notes(entries_where(all,
                            [](const GpuEntry& each) {
                              return each.kind == kNoteEntry || each.kind == kTimingEntry;
                            })),
        counts(all.counts),
        launches(counts["launches"]),
        command_status(its_status) {}

  bool is_checked() const { return gaps.empty() && launches > 0; }
  Exit status() const {
    return !findings.empty() ? Exit::failed
           : !is_checked()   ? Exit::nothing_checked
                             : static_cast<Exit>(command_status);
  }
  const char* verdict() const {
    return !findings.empty()     ? "FAIL"
           : !is_checked()       ? "NOT CHECKED"
           : command_status != 0 ? "FAIL"
                                 : "PASS";
  }

  std::vector<GpuEntry> findings, gaps, notes;
  std::map<std::string, Index> counts;
  Index launches;
  int command_status;
};

std::string listed(const std::vector<GpuEntry>& entries) {
  std::string text;
  for (std::size_t i = 0; i < std::min(entries.size(), kMostShownEntries); ++i) {
    const GpuEntry& entry = entries[i];
    text += fmt::format("  {}: {}\n", entry.kind, join(split(entry.text, "\n"), "\n  "));
  }
  if (entries.size() > kMostShownEntries)
    text += fmt::format("  and {} more, which --json lists\n", entries.size() - kMostShownEntries);
  return text;
}

std::string summary_of(const Emulated& run, const std::string& gpu) {
  return fmt::format(
      "kernvet: {}: {} launch{} on an emulated {}, not a GPU; {} finding{}{}; the command's exit "
      "status was {}\n{}{}{}{}",
      run.verdict(), run.launches, run.launches == 1 ? "" : "es", gpu, run.findings.size(),
      run.findings.size() == 1 ? "" : "s",
      run.counts.contains("suppressed")
          ? fmt::format(", and {} suppressed", run.counts.at("suppressed"))
          : "",
      run.command_status, listed(run.findings), listed(run.gaps),
      run.launches == 0 ? "  it launched no kernel, so nothing ran on the emulated GPU\n" : "",
      listed(run.notes));
}

nlohmann::json record_of(const Emulated& run, const EmulateArguments& arguments) {
  const auto list_of = [](const std::vector<GpuEntry>& entries) {
    auto list = nlohmann::json::array();
    for (const GpuEntry& entry : entries)
      list.push_back({{"kind", entry.kind}, {"message", entry.text}, {"times", entry.times}});
    return list;
  };
  return {{"command", arguments.command},
          {"gpu", arguments.gpu},
          {"seed", arguments.seed},
          {"status", static_cast<int>(run.status())},
          {"command_status", run.command_status},
          {"launches", run.launches},
          {"counts", run.counts},
          {"findings", list_of(run.findings)},
          {"lacking", list_of(run.gaps)},
          {"notes", list_of(run.notes)}};
}

}  // namespace

Exit emulate_command(const EmulateArguments& arguments) {
  cuda::ptx::emulate_in_children(cuda::gpu_named(arguments.gpu), arguments.seed);
  cuda::ptx::suppress(arguments.suppress);
  const GpuLedger ledger;
  const int status = run_in_foreground(arguments.command, {ledger.variable()});
  const Emulated run(ledger.take(), status);
  fmt::print(stderr, "{}", summary_of(run, arguments.gpu));
  if (!arguments.json.empty()) io::write_versioned_json(arguments.json, record_of(run, arguments));
  return run.status();
}

void become_program_if_asked(int argc, char** argv) {
  const std::string_view flag = argc < 5 ? "" : argv[1];
  if (flag != "--internal-emulated" && flag != "--internal-watched") return;
  cuda::ptx::emulate_in_children(cuda::gpu_named(argv[2]), std::stoull(argv[3]));
  if (flag == "--internal-emulated") {
    execvp(argv[4], argv + 4);
    reject("cannot run {}: {}", argv[4], std::strerror(errno));
  }
  const GpuLedger ledger;
  const int status = run_in_foreground({argv + 4, argv + argc}, {ledger.variable()});
  const Emulated run(ledger.take(), status);
  if (status != 0 || run.findings.empty()) std::exit(status);
  fmt::print(stderr, "kernvet: FAIL: no test was failed for these findings\n{}",
             listed(run.findings));
  std::exit(static_cast<int>(Exit::failed));
}

}  // namespace kernvet::cli
