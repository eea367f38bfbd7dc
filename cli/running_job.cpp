#include "cli/running_job.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>

#include "support/machine.h"

namespace kernvet::cli {
namespace {

constexpr const char* kBatchVariable = "KERNVET_BATCH_PROCESS";
constexpr std::size_t kKeptAtEachEnd = 8 << 10;
constexpr Seconds kTimeToReport{3};  // for a job that is asked to stop

std::string record_in(const std::string& folder) { return folder + "/record.json"; }

// A call that hangs must be found within the job's time.
std::vector<std::string> command_of_job(const Job& job, const JobLimits& limits,
                                        const std::string& folder) {
  std::vector<std::string> command{"/proc/self/exe", "check", "--json", record_in(folder)};
  if (const Seconds half = limits.time / 2; half < Seconds(60) && !job.value_of("--timeout"))
    command.insert(command.end(), {"--timeout", fmt::format("{:.3f}s", half.count())});
  command.insert(command.end(), job.arguments.begin(), job.arguments.end());
  return command;
}

}  // namespace

JobOutput::JobOutput() {
  if (pipe2(pipe_.data(), O_CLOEXEC) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot open a pipe to a job");
  fcntl(pipe_[0], F_SETFL, O_NONBLOCK);
}

JobOutput::~JobOutput() {
  for (const int end : pipe_) close(end);
}

void JobOutput::collect() {
  std::array<char, 1 << 16> buffer;  // all that a pipe holds
  kept_.append(buffer.data(), std::max<ssize_t>(0, read(pipe_[0], buffer.data(), buffer.size())));
  const std::size_t excess = std::max(kept_.size(), 2 * kKeptAtEachEnd) - 2 * kKeptAtEachEnd;
  if (excess > 0) kept_.erase(kKeptAtEachEnd, excess);
  dropped_ += excess;
}

std::string JobOutput::text() const {
  if (dropped_ == 0) return kept_;
  return std::string(kept_).insert(kKeptAtEachEnd,
                                   fmt::format("\n[{} bytes are left out]\n", dropped_));
}

RunningJob::RunningJob(const Job& job, const JobLimits& limits)
    : job_(job),
      limits_(limits),
      folder_(temporary_folder()),
      process_(command_of_job(job, limits, *folder_),
               {fmt::format("{}={}", kBatchVariable, getpid()), "KERNVET_COMMAND=kernvet",
                "KERNVET_PROGRESS=0"},
               output_.descriptor()) {}

// After SIGTERM, a check still reports a failure that it has found.
void RunningJob::stop_if_past_limits(const ProcessTable& processes) {
  if (Clock::now() > kill_at_) kill(process_.id(), SIGKILL);
  if (!stopped_because_.empty()) return;
  if (processes.bytes_under(process_.id()) > limits_.bytes) {
    stopped_because_ =
        fmt::format("it took more than --job-memory, which is {} MiB", limits_.bytes >> 20);
  } else if (Clock::now() - start_ > limits_.time) {
    stopped_because_ =
        fmt::format("it took longer than --job-timeout, which is {:g} s", limits_.time.count());
  } else {
    return;
  }
  kill(process_.id(), SIGTERM);
  kill_at_ = after(kTimeToReport);
}

std::optional<nlohmann::json> RunningJob::poll() {
  const bool has_ended = process_.has_ended();
  output_.collect();
  if (!has_ended) return std::nullopt;
  const int end = process_.stop();
  nlohmann::json result = nlohmann::json::parse(std::ifstream(record_in(*folder_)), nullptr, false);
  const bool has_record = result.is_object();
  if (!has_record) result = nlohmann::json::object();
  // A check that passes or fails has a record, which `--help`, for one, has not.
  std::size_t status = WIFEXITED(end) ? WEXITSTATUS(end) : kVerdicts.size();
  if (status >= kVerdicts.size() ||
      (!has_record && status <= static_cast<std::size_t>(Exit::failed))) {
    status = static_cast<std::size_t>(stopped_because_.empty() ? Exit::bad_usage
                                                               : Exit::nothing_checked);
    result["stopped"] = stopped_because_.empty()
                            ? "the check ended with no verdict: " + describe_exit(end)
                            : stopped_because_;
  }
  result.update({{"id", job_.id},
                 {"args", job_.arguments},
                 {"verdict", kVerdicts[status]},
                 {"seconds", Seconds(Clock::now() - start_).count()},
                 {"output", output_.text()}});
  return result;
}

void enter_job_if_asked() {
  const std::string batch = variable_or(kBatchVariable, "");
  if (batch.empty()) return;
  unsetenv(kBatchVariable);
  close(kChildSocket);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (batch != std::to_string(getppid())) std::raise(SIGKILL);  // it ended before that call
}

}  // namespace kernvet::cli
