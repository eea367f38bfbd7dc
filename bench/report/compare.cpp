#include "bench/report/compare.h"

#include <fmt/format.h>

#include <algorithm>

#include "reference/spec/checks.h"

namespace kernvet::report {
namespace {

// Summing in another order moves the error of a case by a few percent, either way.
constexpr double kAccuracyLoss = 1.25;
// Two runs differ by more than the spread within either shows.
constexpr double kLeastSpeedLoss = 0.2;

void add(OpResult& total, const OpResult& part) {
  total.ok = total.ok || part.ok;  // a shard may have drawn only skipped cases
  total.interrupted = total.interrupted || part.interrupted;
  total.passed += part.passed;
  total.skipped += part.skipped;
  total.weak += part.weak;
  total.replaced += part.replaced;
  total.left_out += part.left_out;
  total.refused.insert(total.refused.end(), part.refused.begin(), part.refused.end());
  total.reach.add(part.reach);
  total.ok = total.ok && total.reach.lacking.empty();
  total.worst_ratio = std::max(total.worst_ratio, part.worst_ratio);
  total.seconds += part.seconds;
  // Shards meet the same faults, so those of the one that found most stand for all.
  if (part.failures().size() <= total.failures().size()) return;
  total.failure = part.failure;
  total.further_failures = part.further_failures;
}

struct Part {
  std::string path;
  CheckRun run;
};

void merge_backend(const std::vector<Part>& parts, Report& report) {
  const CheckRun& first = parts[0].run;
  const std::size_t start = report.checks.size();
  std::map<Index, std::string> seen;
  for (const auto& [path, run] : parts) {
    if (run.seed != first.seed || run.settings != first.settings ||
        run.shard.count != first.shard.count) {
      const auto text = [](const CheckRun& of) {
        return fmt::format("seed {}, {} shards, {}", of.seed, of.shard.count, of.settings);
      };
      reject("{} ({}) and {} ({}) are not shards of one run", parts[0].path, text(first), path,
             text(run));
    }
    if (const auto [other, is_new] = seen.emplace(run.shard.index, path); !is_new)
      reject("{} and {} are both shard {}/{}", other->second, path, run.shard.index,
             run.shard.count);
    if (run.interrupted)
      report.gaps.push_back(fmt::format("{}: shard {}/{} was interrupted", run.backend,
                                        run.shard.index, run.shard.count));
    for (const OpResult& part : run.ops) {
      auto total = std::ranges::find(report.checks.begin() + start, report.checks.end(), part.op,
                                     &OpResult::op);
      if (total == report.checks.end()) total = report.checks.insert(total, {run.backend, part.op});
      add(*total, part);
    }
  }
  std::vector<std::string> missing;
  for (Index index = 0; index < first.shard.count; ++index) {
    if (!seen.contains(index)) missing.push_back(fmt::format("{}/{}", index, first.shard.count));
  }
  if (!missing.empty())
    report.gaps.push_back(fmt::format("{}: missing shard{} {}", first.backend,
                                      missing.size() > 1 ? "s" : "", fmt::join(missing, ", ")));
  report.backends.emplace_back(
      first.backend, fmt::format("{} of {} shards; seed {}, {}", seen.size(), first.shard.count,
                                 first.seed, first.settings));
}

// On the cases that both ran.
std::optional<double> error_growth(const AccuracyRow& before, const AccuracyRow& after) {
  std::vector<double> ratios;
  for (const auto& [key, rms] : after.rms_by_case) {
    const auto old = before.rms_by_case.find(key);
    if (old != before.rms_by_case.end())
      ratios.push_back(rms == old->second ? 1 : rms / old->second);
  }
  if (ratios.empty()) return std::nullopt;
  std::ranges::sort(ratios);
  return ratios[(ratios.size() - 1) / 2];
}

}  // namespace

Report merge(const std::vector<std::string>& paths) {
  std::map<std::string, std::vector<Part>> by_backend;
  for (const std::string& path : paths) {
    const CheckRun run = read_check_run(path);
    by_backend[run.backend].push_back({path, run});
  }
  Report report{.seed = by_backend.begin()->second[0].run.seed};
  for (const auto& [backend, parts] : by_backend) merge_backend(parts, report);
  for (OpResult& op : report.checks) {
    op.ok = op.ok && !op.failure && !op.interrupted &&
            is_enough(op.passed, op.passed + op.skipped - op.replaced);
  }
  return report;
}

Comparison compare(const Report& old, const Report& now) {
  Comparison result;
  const bool renamed = old.backends.size() == 1 && now.backends.size() == 1;
  const auto same = [&](const auto& a, const auto& b) {
    return a.op == b.op && (renamed || a.backend == b.backend);
  };
  for (const AccuracyRow& after : now.accuracy) {
    for (const AccuracyRow& before : old.accuracy) {
      if (!same(before, after) || before.output != after.output || before.dtype != after.dtype)
        continue;
      const std::optional<double> growth = error_growth(before, after);
      result.compared += growth ? 1 : 0;
      if (growth > kAccuracyLoss) {
        result.losses.push_back(
            fmt::format("{} {} {} ({}): the RMS error is {:.3g} times what it was", after.backend,
                        after.op, after.output, after.dtype, *growth));
      }
    }
  }
  if (old.machine.cpu != now.machine.cpu || old.machine.threads != now.machine.threads) {
    result.notes.push_back(
        fmt::format("speed is not compared: the old report is from {}, {} threads", old.machine.cpu,
                    old.machine.threads));
  }
  for (const SpeedRow& after : now.speed) {
    for (const SpeedRow& before : old.speed) {
      if (!result.notes.empty() || !same(before, after) || before.descriptor != after.descriptor ||
          before.seconds.empty() || after.seconds.empty())
        continue;
      ++result.compared;
      const double slowdown = after.median() / before.median();
      const double noise = std::max(kLeastSpeedLoss, 3 * (before.spread() + after.spread()));
      if (slowdown > 1 + noise && after.seconds.front() > before.seconds.back()) {
        result.losses.push_back(
            fmt::format("{}: {} takes {:.2f} times as long; the noise is {:.0f}%", after.backend,
                        after.descriptor, slowdown, 100 * noise));
      }
    }
  }
  if (result.compared == 0)
    result.notes.emplace_back(
        "the two reports have no case in common; use the same backends and --seed");
  return result;
}

}  // namespace kernvet::report
