#include "properties/worker/process.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <system_error>
#include <thread>

#include "support/interrupt.h"
#include "support/machine.h"
#include "support/reject.h"

namespace kernvet {
namespace {

constexpr Seconds kExitTimeout{10};

// A child's socket closes some time before its process ends, as Python shuts down in between.
// Killing it then would replace its own exit status with our signal.
bool exits_by_itself(const Process& process) {
  const Clock::time_point deadline = after(kExitTimeout);
  while (Clock::now() < deadline && !interrupted()) {
    if (process.has_ended()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

// The list that exec takes. It points into the texts.
std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

// These variables, and those of this process that have other names.
std::vector<std::string> environment_with(std::vector<std::string> variables) {
  const auto given = std::ssize(variables);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "=") + 1);
    if (std::none_of(variables.begin(), variables.begin() + given,
                     [&](const std::string& each) { return each.starts_with(name); }))
      variables.emplace_back(*entry);
  }
  return variables;
}

// The child writes to `output`. It gets `socket`, unless that is -1, as kChildSocket.
pid_t spawn(std::vector<std::string> command, std::vector<std::string> variables, int output,
            int socket) {
  // Idle OpenMP threads would otherwise spin on the cores that the reference needs.
  variables.push_back("OMP_WAIT_POLICY=" + variable_or("OMP_WAIT_POLICY", "passive"));
  variables = environment_with(std::move(variables));
  const std::vector<char*> arguments = pointers_to(command), environment = pointers_to(variables);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  if (socket >= 0) {
    posix_spawn_file_actions_adddup2(&actions, socket, kChildSocket);
    // With a process group of its own, the child misses a Ctrl-C. The driver then ends that group.
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  }
  pid_t process = -1;
  const int error = posix_spawnp(&process, arguments[0], &actions, &attributes, arguments.data(),
                                 environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw std::system_error(error, std::generic_category(), "cannot run " + command[0]);
  return process;
}

}  // namespace

std::string describe_exit(int status) {
  if (WIFSIGNALED(status)) {
    return fmt::format("signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
  }
  return fmt::format("exit status {}", WEXITSTATUS(status));
}

Process::Process(std::vector<std::string> command, std::vector<std::string> variables, int output) {
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot open a socket to a child");
  channel_ = std::make_unique<Channel>(sockets[0]);
  const Channel childs_end(sockets[1]);  // closes our copy
  id_ = spawn(std::move(command), std::move(variables), output, sockets[1]);
}

bool Process::has_ended() const {
  siginfo_t ended{};
  return waitid(P_PID, id_, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid != 0;
}

int Process::stop() {
  int status = 0;
  if (id_ > 0) {
    kill(-id_, SIGKILL);  // one that is already exiting keeps its own status
    while (waitpid(id_, &status, 0) < 0 && errno == EINTR) {
    }
  }
  id_ = -1;
  return status;
}

Channel::Message Process::await(Seconds timeout) {
  const Clock::time_point deadline = after(timeout);
  while (!interrupted()) {
    // In short waits, since the signal may land on another thread.
    Channel::Message message = channel_->receive(std::min(deadline, after(Seconds(0.2))));
    if (message.state != Channel::State::timed_out || Clock::now() >= deadline) return message;
  }
  stop();
  throw Interrupted();
}

std::string Process::end_silent(Channel::State state, Seconds timeout) {
  const bool closed = state == Channel::State::closed;
  if (closed && id_ < 0) return "it closed its connection";
  const bool exited = closed && exits_by_itself(*this);
  const int status = stop();
  return exited   ? describe_exit(status)
         : closed ? "it closed its connection, and did not exit"
                  : fmt::format("no answer within {:.3g} s", timeout.count());
}

std::optional<std::string> failure_of(std::vector<std::string> command) {
  const int log = memfd_create("output", MFD_CLOEXEC);
  std::ifstream written(fmt::format("/proc/self/fd/{}", log));
  const pid_t process = spawn(std::move(command), {}, log, -1);
  close(log);
  int status = -1;
  while (waitpid(process, &status, 0) < 0 && errno == EINTR) {
  }
  if (status == 0) return std::nullopt;
  return std::string(std::istreambuf_iterator<char>(written), {});
}

int run_in_foreground(std::vector<std::string> command, std::vector<std::string> variables) {
  variables = environment_with(std::move(variables));
  const std::vector<char*> arguments = pointers_to(command), environment = pointers_to(variables);
  sigset_t awaited, usual;
  sigemptyset(&awaited);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM}) sigaddset(&awaited, signal);
  std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, the status would be lost
  pthread_sigmask(SIG_BLOCK, &awaited, &usual);
  volatile int failure = 0;
  // NOLINTBEGIN(clang-analyzer-*): until its exec, the child shares `failure` with this process
  const pid_t child = vfork();  // NOLINT(bugprone-unsafe-functions): posix_spawn has no prctl
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    pthread_sigmask(SIG_SETMASK, &usual, nullptr);
    execvpe(arguments[0], arguments.data(), environment.data());
    failure = errno;
    _exit(1);
  }
  // NOLINTEND(clang-analyzer-*)
  if (child < 0) failure = errno;
  int status = 0;
  while (child > 0 && waitpid(child, &status, WNOHANG) == 0) {
    // A signal from the terminal has reached the child already.
    siginfo_t signal{};
    if (sigwaitinfo(&awaited, &signal) > 0 && signal.si_code == SI_USER)
      kill(child, signal.si_signo);
  }
  pthread_sigmask(SIG_SETMASK, &usual, nullptr);
  if (failure != 0) reject("cannot run {}: {}", command[0], std::strerror(failure));
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace kernvet
