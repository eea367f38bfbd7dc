#include "properties/worker/worker.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <nlohmann/json.hpp>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <deque>
#include <utility>

#include "properties/op/own_op.h"
#include "properties/worker/fork_server.h"
#include "properties/worker/process.h"
#include "reference/spec/checks.h"
#include "support/machine.h"

namespace kernvet {
namespace {

constexpr std::string_view kWorkerFlag = "--internal-worker";
constexpr const char* kOwnOpsVariable = "KERNVET_OWN_OPS";  // a JSON list of their descriptions
constexpr Seconds kStartTimeout{300};
constexpr Seconds kOffTheClockTimeout{1800};
constexpr std::size_t kMostKeptResults = 8;  // calls; see forget_results
// A Python worker sends these before and after it imports a module, or compiles a kernel.
constexpr std::string_view kImporting = "importing", kImported = "imported";

std::vector<std::string> command_for(const std::string& backend) {
  if (backend.ends_with(".py")) reject("--backend {0} names no function; write {0}:FUNC", backend);
  if (!is_python(backend)) {
    const char* program = std::getenv("KERNVET_WORKER");
    return {program != nullptr ? program : "/proc/self/exe", std::string(kWorkerFlag), backend};
  }
  std::vector<std::string> command =
      python_command(kWorkerModule, variable_or(kDeviceVariable, ""));
  command.push_back(backend);
  return command;
}

// Our own backends have no kernel for a user's op, even for one that is named as one of ours.
bool may_have_own_ops(const std::string& backend) {
  return is_python(backend) || backend.ends_with(".so") || backend.ends_with(".cu") ||
         backend.find('/') != std::string::npos;
}

std::string own_ops_variable() {
  std::vector<std::string> descriptions;
  for (const Op* op : all_ops()) {
    if (as_own(*op) != nullptr) descriptions.push_back(as_own(*op)->description);
  }
  return fmt::format("{}=[{}]", kOwnOpsVariable,
                     join({descriptions.begin(), descriptions.end()}, ","));
}

// Awaits the next message but those two, and counts the time between them apart. If it runs out,
// `limit` is left as the one that did.
Channel::Message await_answer(Process& process, Seconds& limit) {
  Seconds on_the_clock = limit, off_the_clock = kOffTheClockTimeout;
  for (bool is_off = false;;) {
    Seconds& left = is_off ? off_the_clock : on_the_clock;
    const Clock::time_point start = Clock::now();
    Channel::Message message =
        left > Seconds(0) ? process.await(left) : Channel::Message{Channel::State::timed_out};
    left -= Clock::now() - start;
    if (message.text != kImporting && message.text != kImported) {
      if (is_off) limit = kOffTheClockTimeout;
      return message;
    }
    is_off = message.text == kImporting;
  }
}

// A finding or a gap decides the outcome, whatever the kernel then returned, raised or died of.
void amend(Outcome& outcome, const GpuEntries& entries) {
  using enum Outcome::Kind;
  if (!entries.counts.empty()) outcome.account.counts = entries.counts;
  const std::optional<GpuEntry> stop = entries.first_stop();
  if (!stop) return;
  const auto place = std::ranges::find(kFindingEntries, stop->kind) - kFindingEntries.begin();
  outcome.kind = std::array{memory, race, error, hang, lacking}[place];
  outcome.message = stop->text;
  outcome.account.has_finding = stop->is_finding();
}

}  // namespace

void pass_device_to_workers(const std::string& device, const std::vector<std::string>& backends) {
  const auto takes_device = [](const std::string& name) {
    return name.ends_with(".cu") || is_python(name);
  };
  if (!device.empty() && std::ranges::none_of(backends, takes_device)) {
    throw InvalidInput(
        "--device goes with --backend FILE.py:FUNC or FILE.cu; our own kernels run from their PTX "
        "as --backend cuda-ptx");
  }
  setenv(kDeviceVariable, device.c_str(), 1);
}

void serve_if_worker(int argc, char** argv, const BackendLoader& load) {
  if (argc != 3 || argv[1] != kWorkerFlag) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // a hung kernel must not outlive a killed driver
  const rlimit no_core{0, 0};        // shrinking repeats a crash many times
  setrlimit(RLIMIT_CORE, &no_core);
  fcntl(kChildSocket, F_SETFD, FD_CLOEXEC);
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  std::deque<Op> made;
  std::vector<const Op*> own;
  const char* described = std::getenv(kOwnOpsVariable);
  for (const nlohmann::json& each : nlohmann::json::parse(described != nullptr ? described : "[]"))
    own.push_back(&made.emplace_back(make_own_op(each.dump())));
  const OpScope scope(own);
  serve(Channel(kChildSocket), [&] { return load(argv[2]); });
  std::exit(0);
}

Worker::Worker(std::string backend, int caller)
    : backend_(std::move(backend)), is_caller_(caller >= 0) {
  if (!is_caller_) {
    start();
    return;
  }
  process_ = std::make_unique<Process>(caller);
  const Channel::Message greeting = process_->await(kStartTimeout);
  if (greeting.state != Channel::State::received) throw CallerLost(in_flight);
  info_ = decode_greeting(greeting.text);
}

Worker::Worker() = default;
Worker::~Worker() = default;

std::unique_ptr<Worker> Worker::another() const {
  if (is_caller_) reject("several workers need a backend that kernvet can start: FILE.py:FUNC");
  std::unique_ptr<Worker> other(new Worker);
  other->backend_ = backend_;
  other->info_ = info_;
  return other;
}

void Worker::start() {
  for (const Op* op : all_ops()) {
    if (as_own(*op) == nullptr || may_have_own_ops(backend_)) continue;
    reject("backend {} has no kernel for your op {}; name yours with --backend FILE.py:FUNC",
           backend_, op->name);
  }
  auto process = std::make_unique<Process>(command_for(backend_),
                                           std::vector{own_ops_variable(), ledger_.variable()});
  Seconds limit = backend_.ends_with(".cu") ? kOffTheClockTimeout : kStartTimeout;
  const Channel::Message greeting = await_answer(*process, limit);
  if (greeting.state != Channel::State::received) {
    reject(
        "backend {} did not start: {}{}", in_quotes(backend_),
        process->end_silent(greeting.state, limit),
        is_python(backend_) && greeting.state == Channel::State::closed ? kNeedsPythonPackage : "");
  }
  info_ = decode_greeting(greeting.text);
  process_ = std::move(process);
  ledger_.take();  // what ran while the backend was loaded belongs to no case
  forget_results();
}

int Worker::stop() {
  if (is_caller_ || !process_) return 0;
  return std::exchange(process_, nullptr)->stop();
}

std::vector<std::string> Worker::cases_before(Index calls) const {
  if (calls == 0) return {};
  std::vector<std::string> cases(
      recent_cases_.end() - std::min(calls + 1, std::ssize(recent_cases_)), recent_cases_.end());
  cases.erase(std::unique(cases.begin(), cases.end()),
              cases.end());  // a case may make several calls
  cases.pop_back();
  return cases;
}

Outcome Worker::call(const PlacedCase& placed, Seconds timeout, int threads, Index timed_calls,
                     int variant) {
  if (!process_) start();
  if (recent_cases_.size() > kMostKeptResults) recent_cases_.erase(recent_cases_.begin());
  CallContext context{.variant = variant,
                      .is_hollow = placed.is_hollow(),
                      .seed = seed,
                      .requires_grad = requires_grad};
  if (timed_calls == 0 && !placed.is_hollow()) context.kept_results = std::ssize(recent_cases_);
  recent_cases_.push_back(in_flight);
  process_->channel().send(encode_request(placed, threads, timed_calls, context),
                           placed.memory().descriptor());
  Outcome outcome = await_outcome(timeout);
  if (info_.runs_ptx) amend(outcome, ledger_.take());
  if (outcome.kind == Outcome::Kind::lacking) lacking = outcome.message;
  return outcome;
}

Outcome Worker::await_outcome(Seconds timeout) {
  if (is_caller_) timeout = Seconds::max();
  const Channel::Message reply = await_answer(*process_, timeout);
  if (reply.state == Channel::State::received) {
    Outcome outcome = decode_reply(reply.text);
    if (outcome.kind == Outcome::Kind::crash) {
      is_spent_ = is_caller_;
      stop();
    }
    return outcome;
  }
  if (is_caller_) throw CallerLost(in_flight);
  return {reply.state == Channel::State::closed ? Outcome::Kind::crash : Outcome::Kind::hang,
          std::exchange(process_, nullptr)->end_silent(reply.state, timeout)};
}

}  // namespace kernvet
