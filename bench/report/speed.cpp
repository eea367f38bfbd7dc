// Google Benchmark chooses the call counts and interleaves the backends' repetitions, while the
// clock runs inside each worker.
#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <algorithm>
#include <list>

#include "bench/peaks.h"
#include "bench/report/measure.h"
#include "properties/op/case.h"
#include "properties/op/cost.h"
#include "support/interrupt.h"

namespace kernvet::report {
namespace {

constexpr int kRepetitions = 7;
constexpr double kSecondsEach = 0.02;

struct Workload {
  Descriptor descriptor;
  std::string series;
  Index length = 0;
};

// An op's workload, and a length for it or 0. One of each op is timed before any series goes on.
std::vector<std::pair<const Op*, Index>> standard_workloads() {
  std::vector<std::pair<const Op*, Index>> first, later;
  for (const Op* op : all_ops()) {
    const Integers& lengths = op->examples.workload.lengths;
    first.emplace_back(op, lengths.empty() ? 0 : lengths[0]);
    for (std::size_t i = 1; i < lengths.size(); ++i) later.emplace_back(op, lengths[i]);
  }
  first.insert(first.end(), later.begin(), later.end());
  return first;
}

std::vector<Workload> workloads_of(const Session& session, const std::vector<const Op*>& ops) {
  std::vector<Workload> workloads;
  workloads.reserve(session.plan.workloads.size());
  for (const Descriptor& descriptor : session.plan.workloads) {
    if (std::ranges::count(ops, descriptor.op) > 0) workloads.push_back({descriptor});
  }
  if (!session.plan.workloads.empty()) return workloads;
  for (const auto& [op, length] : standard_workloads()) {
    const Examples::Workload& example = op->examples.workload;
    Descriptor descriptor = parse_descriptor(fmt::format("{} {}", op->name, example.fields));
    if (std::ranges::count(ops, descriptor.op) == 0) continue;
    const Limits limits = session.limits_for(*descriptor.op);
    conform(descriptor, limits);
    for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
      if (!limits.allows(dtype) ||
          (dtype == DType::f16 && session.plan.dtypes.empty() && limits.allows(DType::bf16)))
        continue;
      descriptor.set("dtype", std::string(name_of(dtype)));
      Workload& workload = workloads.emplace_back(Workload{descriptor});
      if (length == 0) continue;
      workload.series = to_string(descriptor);
      workload.length = length;
      for (const std::string& field : example.length_fields) workload.descriptor.set(field, length);
      conform(workload.descriptor, limits);
    }
  }
  return workloads;
}

struct Entry {
  const Contestant& contestant;
  SpeedRow row;
  std::unique_ptr<PlacedCase> placed;  // if it is to be timed
  std::string trouble;
};

class Collector : public benchmark::BenchmarkReporter {
 public:
  explicit Collector(std::map<std::string, Entry*> entries) : entries_(std::move(entries)) {}
  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type == Run::RT_Iteration && run.iterations > 0)
        entries_.at(run.run_name.function_name)
            ->row.seconds.push_back(run.real_accumulated_time / run.iterations);
    }
  }

 private:
  std::map<std::string, Entry*> entries_;
};

void time_calls_of(Entry& entry, benchmark::State& state, Seconds timeout) {
  while (state.KeepRunningBatch(state.max_iterations)) {
    kernvet::Outcome outcome{.kind = kernvet::Outcome::Kind::error, .message = entry.trouble};
    try {
      if (entry.trouble.empty())
        outcome = entry.contestant.worker->call(*entry.placed, timeout, 0, state.max_iterations);
    } catch (const Interrupted&) {
      outcome.message = "interrupted";
    }
    if (outcome.kind != kernvet::Outcome::Kind::done) entry.trouble = outcome.message;
    state.SetIterationTime(entry.trouble.empty() ? outcome.seconds : 1);
  }
}

// Each flag's default comes from a BENCHMARK_* variable, so all that bear on a run are given here.
void configure_benchmark() {
  // Google Benchmark keeps a pointer to the program's name.
  static std::vector<std::string> words{"kernvet",
                                        "--benchmark_enable_random_interleaving=true",
                                        "--benchmark_report_aggregates_only=false",
                                        "--benchmark_display_aggregates_only=false",
                                        "--benchmark_list_tests=false",
                                        "--benchmark_dry_run=false",
                                        "--benchmark_min_warmup_time=0",
                                        "--benchmark_perf_counters=",
                                        "--benchmark_out=",
                                        "--benchmark_out_format=json",
                                        "--benchmark_format=console",
                                        "--benchmark_color=false",
                                        "--benchmark_time_unit=ns"};
  std::vector<char*> arguments(words.size() + 1);
  std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
  int count = static_cast<int>(words.size());
  benchmark::Initialize(&count, arguments.data());
}

void time_entries(std::list<Entry>& entries, Seconds timeout) {
  configure_benchmark();
  std::map<std::string, Entry*> named;
  for (Entry& entry : entries) {
    if (!entry.placed) continue;
    const std::string name = std::to_string(named.size());
    named[name] = &entry;
    benchmark::RegisterBenchmark(
        name.c_str(), [&](benchmark::State& state) { time_calls_of(entry, state, timeout); })
        ->UseManualTime()
        ->MinTime(kSecondsEach)
        ->Repetitions(kRepetitions);
  }
  if (named.empty()) return;
  Collector collector(named);
  benchmark::RunSpecifiedBenchmarks(&collector, ".");
  benchmark::ClearRegisteredBenchmarks();
  if (interrupted()) throw Interrupted();
}

// One workload. The reference runs once for all backends that declare the same.
class Heat {
 public:
  Heat(Session& session, const Workload& workload) : session_(session), workload_(workload) {}

  void run(bool in_budget) {
    const Descriptor& descriptor = workload_.descriptor;
    std::list<Entry> entries;
    for (const Contestant* each : session_.having(*descriptor.op)) {
      Entry& entry = entries.emplace_back(Entry{
          *each,
          {each->name, std::string(descriptor.op->name), std::string(name_of(descriptor.dtype())),
           to_string(descriptor), workload_.series, workload_.length}});
      const BackendInfo& info = each->worker->info();
      entry.row.untimed = !info.untimed.empty() ? info.untimed
                          : !check_of(entry).ok ? "it has not passed its check"
                          : !in_budget          ? "the budget ran out"
                                                : qualify(entry);
    }
    time_entries(entries, session_.plan.timeout);
    session_.report.machine.peak_flops = bench::peak_flops();
    session_.report.machine.copy_bandwidth = bench::copy_bandwidth();
    for (Entry& entry : entries) {
      SpeedRow& row = entry.row;
      std::ranges::sort(row.seconds);
      if (!entry.trouble.empty())
        fail(entry, {row.descriptor, "called repeatedly, it failed: " + entry.trouble + "\n"});
      if (entry.placed && row.seconds.empty()) {
        row.untimed = "Google Benchmark returned no timing";
        session_.report.gaps.push_back(fmt::format("{}: {}", row.descriptor, row.untimed));
      }
      session_.report.speed.push_back(row);
    }
  }

 private:
  OpResult& check_of(const Entry& entry) const {
    return *std::ranges::find_if(session_.report.checks, [&](const OpResult& op) {
      return op.backend == entry.row.backend && op.op == entry.row.op;
    });
  }

  void fail(const Entry& entry, const FailureResult& failure) const {
    check_of(entry).ok = false;
    check_of(entry).failure = failure;
  }

  // Judges the backend on this very case, and returns why it cannot be timed.
  std::string qualify(Entry& entry) {
    Worker& worker = *entry.contestant.worker;
    const Descriptor& descriptor = workload_.descriptor;
    if (inputs_.op == nullptr) inputs_ = generate(descriptor);
    Trial trial = execute(worker, inputs_, {session_.plan.timeout, descriptor.strides});
    if (trial.skipped) return *trial.skipped;
    if (trial.returned()) {
      const bool own_mask =
          trial.result.tensors.contains("keep") && !inputs_.tensors.contains("keep");
      const bool reads_outputs = own_mask || descriptor.op->has_stages;
      std::string key = trial.result.options.to_json() + (reads_outputs ? entry.row.backend : "");
      for (const std::string_view name : trial.result.stored_outputs())
        key += fmt::format(" {} {}", name, name_of(trial.result[name].dtype));
      if (!expectations_.contains(key)) expectations_[key] = expectations_of(trial.result);
      examine(trial, expectations_[key], true);
    }
    if (trial.failed()) {
      fail(entry, {.descriptor = entry.row.descriptor,
                   .message = describe(trial, ""),
                   .heat_map = HeatMap::of(trial, entry.row.descriptor)});
      return "it is wrong";
    }
    for (const Accuracy& output : trial.accuracy)
      entry.row.rms = std::max(entry.row.rms, output.rms);
    for (const bool backward : {false, true}) {
      const Cost cost =
          backward && !trial.result.has_gradients() ? Cost() : cost_of(inputs_, backward);
      entry.row.flops += cost.flops;
      entry.row.bytes += cost.bytes;
    }
    entry.placed = place_for(worker, inputs_, descriptor.strides);
    return "";
  }

  Session& session_;
  const Workload& workload_;
  Case inputs_;
  std::map<std::string, reference::Expectations> expectations_;
};

}  // namespace

void measure_speed(Session& session, const std::vector<const Op*>& ops,
                   Clock::time_point deadline) {
  for (const Workload& workload : workloads_of(session, ops)) {
    if (interrupted()) throw Interrupted();
    session.progress("speed of " + to_string(workload.descriptor).substr(0, 60));
    Heat(session, workload).run(Clock::now() < deadline);
  }
}

}  // namespace kernvet::report
