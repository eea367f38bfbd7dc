#include "bench/report/measure.h"

#include <fmt/chrono.h>
#include <sys/utsname.h>

#include <algorithm>
#include <fstream>

#include "bench/peaks.h"
#include "optimized/cpu/runtime/runtime.h"
#include "properties/draw/narrow.h"
#include "properties/op/own_op.h"
#include "support/error.h"
#include "support/interrupt.h"

namespace kernvet::report {
namespace {

Machine this_machine() {
  utsname system{};
  uname(&system);
  Machine machine{.cpu = system.machine,
                  .simd = cpu::simd_targets().front(),
                  .system = fmt::format("{} {} {}", system.sysname, system.release, system.machine),
                  .compiler = KERNVET_COMPILER,
                  .threads = cpu::threads(),
                  .peak_flops = bench::peak_flops(),
                  .copy_bandwidth = bench::copy_bandwidth()};
  std::ifstream processors("/proc/cpuinfo");
  for (std::string line; std::getline(processors, line);) {
    if (line.starts_with("model name"))
      machine.cpu = line.substr(std::min(line.find(':') + 2, line.size()));
  }
  return machine;
}

std::vector<const Op*> ops_of(Session& session) {
  const Plan& plan = session.plan;
  std::vector<const Op*> named = plan.ops;
  for (const Descriptor& workload : plan.workloads) named.push_back(workload.op);
  std::vector<const Op*> ops;
  for (const Op* op : all_ops()) {
    const bool is_named = std::ranges::count(named, op) > 0;
    const bool runs = !session.having(*op).empty() && can_draw(*op, {plan.dtypes});
    const auto too_large = plan.model.too_large.find(op->name);
    const auto incomplete = plan.model.incomplete.find(op->name);
    if (is_named && !runs) {
      session.report.gaps.push_back(fmt::format("no backend has {} in these types", op->name));
    } else if (named.empty() && runs && too_large != plan.model.too_large.end()) {
      session.report.notes.push_back(fmt::format("left out {}: {}", op->name, too_large->second));
    } else if (!is_named && (!named.empty() || !runs)) {
      continue;
    } else if (incomplete != plan.model.incomplete.end()) {
      session.report.gaps.push_back(fmt::format("{}: {}", op->name, incomplete->second));
    } else {
      ops.push_back(op);
    }
  }
  return ops;
}

// Only at the end are the peaks known, and every failure.
void settle_speed(Session& session) {
  Report& report = session.report;
  for (SpeedRow& row : report.speed) {
    if (std::ranges::any_of(report.checks, [&](const OpResult& check) {
          return check.backend == row.backend && check.op == row.op && check.failure;
        })) {
      row.seconds.clear();
      row.untimed = "it is wrong";
    }
    const auto owner = std::ranges::find(session.contestants, row.backend, &Contestant::name);
    if (row.seconds.empty() || owner->worker->info().on_gpu) continue;
    row.share_of_peak = 1e9 * row.rate() /
                        (row.flops > 0 ? report.machine.peak_flops : report.machine.copy_bandwidth);
  }
}

}  // namespace

std::vector<const Contestant*> Session::having(const Op& op) const {
  std::vector<const Contestant*> able;
  for (const Contestant& each : contestants) {
    if (std::ranges::count(each.worker->info().ops, op.name) > 0) able.push_back(&each);
  }
  return able;
}

Limits Session::limits_for(const Op& op) const {
  Limits limits = sized_as(plan.model, op, {plan.dtypes});
  limits.random_only = true;  // accuracy is measured on whole outputs
  for (const Contestant* each : having(op)) limits = narrowed(limits, op, each->worker->info());
  return limits;
}

Report measure(const Plan& plan, const Progress& progress) {
  Session session{plan, progress};
  Report& report = session.report;
  report.seed = plan.seed;
  report.notes = plan.model.account;
  report.date = fmt::format("{:%Y-%m-%d %H:%M} UTC", fmt::gmtime(std::time(nullptr)));
  for (const std::string& name : plan.backends) {
    session.contestants.push_back({name, std::make_unique<Worker>(name)});
    report.backends.emplace_back(name, session.contestants.back().worker->info().summary);
  }
  report.machine = this_machine();
  const std::vector<const Op*> ops = ops_of(session);
  const Clock::time_point deadline = after(plan.budget);
  try {
    for (const Op* op : ops) measure_accuracy(session, *op, plan.budget / 2 / ops.size());
    const auto is_of_fp8 = [](const Op* op) {
      return as_own(*op) == nullptr && contains({"scaled_matmul", "quantize"}, op->name);
    };
    if (std::ranges::any_of(ops, is_of_fp8)) measure_fp8(session);
    measure_speed(session, ops, deadline);
  } catch (const Interrupted&) {
    report.gaps.emplace_back("the run was interrupted");
  }
  settle_speed(session);
  return report;
}

}  // namespace kernvet::report
