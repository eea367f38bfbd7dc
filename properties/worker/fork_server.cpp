#include "properties/worker/fork_server.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include <csignal>
#include <cstring>
#include <filesystem>

#include "support/machine.h"
#include "support/reject.h"

namespace kernvet {
namespace {

constexpr std::string_view kForkFlag = "--internal-fork";
constexpr int kFirstFreeDescriptor = 10;

std::string variable_of(const std::string& module, const std::string& device) {
  return fmt::format("KERNVET_FORK_SERVER_{}_{}", module, device);
}

std::vector<std::string> plain_command(const std::string& module) {
  return {variable_or("KERNVET_PYTHON", "python3"), "-m", module};
}

// PyTorch must find an emulated GPU as it is imported.
std::vector<std::string> server_command(const std::string& module, const std::string& gpu) {
  std::vector<std::string> command = plain_command("kernvet._fork_server");
  command.push_back(module);
  if (!gpu.empty())
    command.insert(command.begin(), {"/proc/self/exe", "--internal-emulated", gpu, "1"});
  return command;
}

// The wait status of the forked process, or nothing if the server is not there.
std::optional<int> run_forked(int server, const std::vector<std::string>& command) {
  std::array<int, 2> sockets{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets.data()) != 0) return std::nullopt;
  const Channel own(sockets[0]);
  Channel(server).send("", sockets[1]);
  close(sockets[1]);
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with("KERNVET_")) variables.emplace_back(*entry);
  }
  const nlohmann::json request{{"command", command},
                               {"variables", variables},
                               {"folder", std::filesystem::current_path()},
                               {"group", getpgrp()}};
  if (own.receive().state != Channel::State::received) return std::nullopt;
  own.send(request.dump(), STDERR_FILENO);
  own.send("", kChildSocket);
  close(kChildSocket);
  const Channel::Message end = own.receive();
  return end.state == Channel::State::received ? std::stoi(end.text) : SIGKILL;
}

}  // namespace

ForkServer::ForkServer(const std::string& module, const std::string& device, const std::string& gpu)
    : variable_(variable_of(module, device)),
      process_(server_command(module, gpu), {}),
      inherited_(fcntl(process_.channel().socket(), F_DUPFD, kFirstFreeDescriptor)) {
  setenv(variable_.c_str(), std::to_string(inherited_).c_str(), 1);
}

ForkServer::~ForkServer() {
  unsetenv(variable_.c_str());
  close(inherited_);
}

std::vector<std::string> python_command(const std::string& module, const std::string& device) {
  std::vector<std::string> command = plain_command(module);
  if (const char* server = std::getenv(variable_of(module, device).c_str()))
    command.insert(command.begin(), {"/proc/self/exe", std::string(kForkFlag), server});
  return command;
}

void stand_in_for_fork_if_asked(int argc, char** argv) {
  if (argc < 4 || argv[1] != kForkFlag) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const std::optional<int> status = run_forked(std::stoi(argv[2]), {argv + 3, argv + argc});
  if (!status) {  // Python itself then says what is wrong
    execvp(argv[3], argv + 3);
    reject("cannot run {}: {}", argv[3], std::strerror(errno));
  }
  if (WIFSIGNALED(*status)) {
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    std::signal(WTERMSIG(*status), SIG_DFL);
    std::raise(WTERMSIG(*status));
  }
  _exit(WEXITSTATUS(*status));
}

}  // namespace kernvet
