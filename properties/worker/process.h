// Every process that kernvet starts is started here.
#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "properties/worker/channel.h"

namespace kernvet {

inline constexpr int kChildSocket = 3;  // its descriptor in the child

// A child that the driver talks to over a socket.
class Process {
 public:
  // Each of `variables` is NAME=VALUE. `output` is the descriptor that gets what it prints.
  Process(std::vector<std::string> command, std::vector<std::string> variables,
          int output = STDERR_FILENO);
  // The process at the other end of a socket. It is not ours to end.
  explicit Process(int socket) : channel_(std::make_unique<Channel>(socket)) {}
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { stop(); }

  pid_t id() const { return id_; }  // also that of its process group
  bool has_ended() const;
  const Channel& channel() const { return *channel_; }
  Channel::Message await(Seconds timeout);  // throws Interrupted
  int stop();                               // returns its wait status
  // Ends a process that has not answered, and says what became of it.
  std::string end_silent(Channel::State state, Seconds timeout);

 private:
  pid_t id_ = -1;
  std::unique_ptr<Channel> channel_;
};

// A wait status in words.
std::string describe_exit(int status);

// Runs a tool, such as a compiler, to its end. Returns all that it printed, if it failed.
std::optional<std::string> failure_of(std::vector<std::string> command);

// Runs a user's command with this process's terminal, and passes on the signals that would end this
// one. Returns its exit status, as a shell gives it. Throws InvalidInput if it cannot be run.
int run_in_foreground(std::vector<std::string> command, std::vector<std::string> variables);

}  // namespace kernvet
