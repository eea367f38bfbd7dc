#include <fmt/core.h>
#include <omp.h>
#include <unistd.h>

#include <list>
#include <map>
#include <thread>

#include "cli/commands.h"
#include "cli/running_job.h"
#include "cli/shard.h"
#include "cli/text.h"
#include "properties/backends/ptx_calls.h"
#include "properties/run/progress.h"
#include "properties/worker/fork_server.h"
#include "properties/worker/worker.h"
#include "support/duration.h"
#include "support/interrupt.h"
#include "support/reject.h"

namespace kernvet::cli {
namespace {

constexpr std::chrono::milliseconds kBetweenPolls{10};
constexpr int kPollsForOneLookAtLimits = 10;

// One for each module and device, from the first job that needs it on.
class ForkServers {
 public:
  void start_for(const Job& job) try {
    const std::string backend = job.value_of("--backend").value_or(""),
                      device = job.value_of("--device").value_or("");
    const auto is_own_op = [&](const std::string& argument) {
      return argument != backend && !argument.starts_with("-") &&
             (argument.find(".py") != std::string::npos || argument.ends_with(".json"));
    };
    if (std::ranges::any_of(job.arguments, is_own_op)) start(kReferenceModule, "");
    if (is_python(backend)) start(kWorkerModule, device);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the job's check will say why
  }

 private:
  void start(const std::string& module, const std::string& device) {
    const std::string gpu = device.starts_with("emulated") ? emulated_gpu_named(device).name() : "";
    servers_.try_emplace({module, device}, module, device, gpu);
  }

  std::map<std::pair<std::string, std::string>, ForkServer> servers_;
};

class Batch {
 public:
  Batch(const BatchArguments& arguments, const std::string& results_file)
      : results_file_(std::filesystem::absolute(results_file)),
        at_once_(arguments.jobs > 0 ? arguments.jobs : omp_get_num_procs()),
        limits_{
            duration_in("--job-timeout", arguments.job_timeout),
            arguments.job_memory > 0
                ? static_cast<Index>(std::min<std::uint64_t>(arguments.job_memory, INT64_MAX))
                : sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / static_cast<Index>(at_once_)} {
    if (limits_.time == Seconds(0)) reject("--job-timeout is 0, which leaves a job no time");
    if (limits_.bytes < 1 << 20)
      reject("--job-memory is {} bytes; give it a unit, as in 4G", limits_.bytes);
  }

  // Takes the shard's jobs, and the results that they have already.
  void plan(const std::vector<Job>& jobs, const Shard& shard) {
    std::map<std::string, nlohmann::json> earlier;
    make_folder(results_file_.parent_path());
    if (exists(results_file_) && !is_regular_file(results_file_))
      reject("cannot keep results in {}, which is no regular file", results_file_.string());
    claim_.emplace(results_file_, shard.index, shard.count);
    for (const nlohmann::json& result : read_results(results_file_, true))
      earlier[result["id"].dump()] = result;
    for (const Job& job : jobs) {
      if (job.place % shard.count != shard.index) continue;
      ++total_;
      const auto found = earlier.find(job.id.dump());
      if (found == earlier.end()) {
        waiting_.push_back(job);
      } else if (found->second.value("args", job.arguments) == job.arguments) {
        tally_.add(found->second);
      } else {
        reject(
            "the result of {} in {} is for other arguments; delete its line, or give the job "
            "another id",
            found->first, results_file_.string());
      }
    }
    if (tally_.total() > 0)
      fmt::print("{} of {} jobs have a result already\n", tally_.total(), total_);
  }

  // A job that is running at a Ctrl-C gets no result, so the next run does it.
  Exit run() {
    for (int polls = 0; tally_.total() < total_ && !interrupted(); ++polls) {
      for (; running_.size() < at_once_ && !waiting_.empty(); waiting_.pop_front())
        start(waiting_.front());
      if (polls % kPollsForOneLookAtLimits == 0) {
        const ProcessTable processes;
        for (RunningJob& job : running_) job.stop_if_past_limits(processes);
        progress_.update(fmt::format("{}; {} to go", tally_.text(), total_ - tally_.total()));
      }
      std::this_thread::sleep_for(kBetweenPolls);
      running_.remove_if([&](RunningJob& job) { return finish_if_ended(job); });
    }
    progress_.clear();
    fmt::print("{}\n", tally_.text());
    if (tally_.total() == total_) return tally_.status();
    fmt::print("interrupted with {} jobs left, which the same command will do\n",
               total_ - tally_.total());
    return Exit::interrupted;
  }

 private:
  void start(const Job& job) try {
    servers_.start_for(job);
    running_.emplace_back(job, limits_);
  } catch (const std::system_error& error) {
    finish({{"id", job.id},
            {"args", job.arguments},
            {"verdict", "error"},
            {"seconds", 0},
            {"output", ""},
            {"stopped", error.what()}});
  }

  bool finish_if_ended(RunningJob& job) {
    const std::optional<nlohmann::json> result = job.poll();
    if (!result || interrupted()) return false;
    finish(*result);
    return true;
  }

  void finish(const nlohmann::json& result) {
    append_result(results_file_, result);
    tally_.add(result);
    progress_.clear();
    fmt::print("[{}/{}] {} {} ({:.1f} s){}\n", tally_.total(), total_,
               result["verdict"].get<std::string>(), result["id"].dump(),
               result["seconds"].get<double>(),
               result.contains("stopped") ? ": " + result["stopped"].get<std::string>() : "");
  }

  std::filesystem::path results_file_;
  std::optional<ShardClaim> claim_;
  std::size_t at_once_, total_ = 0;
  JobLimits limits_;
  ForkServers servers_;
  std::list<Job> waiting_;
  std::list<RunningJob> running_;
  Tally tally_;
  ProgressLine progress_;
};

}  // namespace

Exit batch_command(const BatchArguments& arguments) {
  if (arguments.results_file.empty()) reject("--output names no file");
  const JobsFile file = read_jobs(arguments.jobs_file);
  for (const std::string& complaint : file.complaints)
    fmt::print(stderr, "kernvet: {}\n", complaint);
  const Shard shard = arguments.shard.empty() ? launcher_shard() : parse_shard(arguments.shard);
  hide_launcher();
  // Every rank of a launcher has the same command line, so each takes its own file.
  Batch batch(arguments, arguments.shard.empty() && shard.count > 1
                             ? path_for(shard, arguments.results_file)
                             : arguments.results_file);
  batch.plan(file.jobs, shard);
  current_path(std::filesystem::absolute(arguments.jobs_file).parent_path());
  catch_interrupts();
  const Exit status = batch.run();
  if (file.complaints.empty()) return status;
  fmt::print("bad lines, which were not run: {}\n", file.complaints.size());
  return Exit::bad_usage;
}

}  // namespace kernvet::cli
