#include "properties/search/worker.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <system_error>
#include <thread>

#include "properties/search/interrupt.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

constexpr std::string_view kWorkerFlag = "--internal-worker";
constexpr int kWorkerSocket = 3;
constexpr Seconds kStartTimeout{300};  // also for all the imports within one call
constexpr Seconds kExitTimeout{10};
// During a call, a Python worker sends these before and after it imports a module.
constexpr std::string_view kImporting = "importing", kImported = "imported";

// A worker's socket closes some time before its process ends, as Python shuts down in between.
// Killing it then would replace its own exit status with our signal.
bool exits_by_itself(pid_t process) {
  const Clock::time_point deadline = after(kExitTimeout);
  while (Clock::now() < deadline && !interrupted()) {
    siginfo_t ended{};
    if (waitid(P_PID, process, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid != 0)
      return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

std::string describe_exit(int status) {
  if (WIFSIGNALED(status)) {
    return fmt::format("signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
  }
  return fmt::format("exit status {}", WEXITSTATUS(status));
}

// Ends a worker that has not answered, and says what became of it.
std::string end_silent(Worker& worker, pid_t process, Channel::State state, Seconds timeout) {
  const bool closed = state == Channel::State::closed, exited = closed && exits_by_itself(process);
  const int status = worker.stop();
  return exited   ? describe_exit(status)
         : closed ? "it closed its connection, and did not exit"
                  : fmt::format("no answer within {:.3g} s", timeout.count());
}

bool is_python(const std::string& backend) { return backend.find(".py:") != std::string::npos; }

std::vector<std::string> command_for(const std::string& backend) {
  if (backend.ends_with(".py")) reject("--backend {0} names no function; write {0}:FUNC", backend);
  if (!is_python(backend)) {
    const char* program = std::getenv("KERNVET_WORKER");
    return {program != nullptr ? program : "/proc/self/exe", std::string(kWorkerFlag), backend};
  }
  const char* python = std::getenv("KERNVET_PYTHON");
  return {python != nullptr ? python : "python3", "-m", "kernvet._worker", backend};
}

pid_t spawn(std::vector<std::string> command, int socket) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (std::string& argument : command) arguments.push_back(argument.data());
  arguments.push_back(nullptr);
  // Idle OpenMP threads would otherwise spin on the cores that the reference needs. The first
  // setting of a name wins, so the user's own stands.
  std::string passive = "OMP_WAIT_POLICY=passive";
  std::vector<char*> environment;
  for (char** entry = environ; *entry != nullptr; ++entry) environment.push_back(*entry);
  environment.insert(environment.end(), {passive.data(), nullptr});

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, socket, kWorkerSocket);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  // Its own process group: Ctrl-C reaches the driver alone, which then ends the whole group.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  pid_t process = -1;
  const int error = posix_spawnp(&process, arguments[0], &actions, &attributes, arguments.data(),
                                 environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(socket);
  if (error != 0)
    throw std::system_error(error, std::generic_category(), "cannot run " + command[0]);
  return process;
}

}  // namespace

void serve_if_worker(int argc, char** argv, const BackendLoader& load) {
  if (argc != 3 || argv[1] != kWorkerFlag) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // a hung kernel must not outlive a killed driver
  const rlimit no_core{0, 0};        // shrinking repeats a crash many times
  setrlimit(RLIMIT_CORE, &no_core);
  fcntl(kWorkerSocket, F_SETFD, FD_CLOEXEC);
  std::setvbuf(stdout, nullptr, _IONBF, 0);
  serve(Channel(kWorkerSocket), [&] { return load(argv[2]); });
  std::exit(0);
}

Worker::Worker(std::string backend, int caller)
    : backend_(std::move(backend)), is_caller_(caller >= 0) {
  if (is_caller_) {
    channel_ = std::make_unique<Channel>(caller);
    const Channel::Message greeting = await(kStartTimeout);
    if (greeting.state != Channel::State::received) throw CallerLost();
    info_ = decode_greeting(greeting.text);
    return;
  }
  try {
    start();
  } catch (...) {
    stop();
    throw;
  }
}

void Worker::start() {
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot open a socket to the worker");
  }
  channel_ = std::make_unique<Channel>(sockets[0]);
  process_ = spawn(command_for(backend_), sockets[1]);
  const Channel::Message greeting = await(kStartTimeout);
  if (greeting.state != Channel::State::received) {
    reject("backend {} did not start: {}{}", in_quotes(backend_),
           end_silent(*this, process_, greeting.state, kStartTimeout),
           is_python(backend_) ? "\n  It needs the Python package: pip install the repository, "
                                 "then use its kernvet command"
                               : "");
  }
  info_ = decode_greeting(greeting.text);
}

int Worker::stop() {
  int status = 0;
  if (is_caller_) return status;
  if (process_ > 0) {
    kill(-process_, SIGKILL);  // one that is already exiting keeps its own status
    while (waitpid(process_, &status, 0) < 0 && errno == EINTR) {
    }
  }
  process_ = -1;
  channel_.reset();
  return status;
}

Channel::Message Worker::await(Seconds timeout) {
  const Clock::time_point deadline = after(timeout);
  while (!interrupted()) {
    // In short waits, since the signal may land on another thread.
    Channel::Message message = channel_->receive(std::min(deadline, after(Seconds(0.2))));
    if (message.state != Channel::State::timed_out || Clock::now() >= deadline) return message;
  }
  stop();
  throw Interrupted();
}

Outcome Worker::call(const PlacedCase& placed, Seconds timeout, int threads, Index timed_calls) {
  if (process_ < 0 && !is_caller_) start();
  channel_->send(encode_request(placed, threads, timed_calls), placed.memory().descriptor());
  Seconds for_kernel = is_caller_ ? Seconds::max() : timeout, for_imports = kStartTimeout;
  Channel::Message reply;
  bool importing = false;
  while (true) {
    Seconds& left = importing ? for_imports : for_kernel;
    const Clock::time_point start = Clock::now();
    reply = left > Seconds(0) ? await(left) : Channel::Message{Channel::State::timed_out};
    left -= Clock::now() - start;
    if (reply.text != kImporting && reply.text != kImported) break;
    importing = reply.text == kImporting;
  }
  if (reply.state == Channel::State::received) return decode_reply(reply.text);
  if (is_caller_) throw CallerLost();
  return {reply.state == Channel::State::closed ? Outcome::Kind::crash : Outcome::Kind::hang,
          end_silent(*this, process_, reply.state, importing ? kStartTimeout : timeout)};
}

}  // namespace kernvet
