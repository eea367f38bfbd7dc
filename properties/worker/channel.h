// Messages between the driver and a worker: length-prefixed text on a Unix socket, each with an
// optional file descriptor.
#pragma once

#include <string>

#include "support/clock.h"

namespace kernvet {

class Channel {
 public:
  explicit Channel(int socket) : socket_(socket) {}  // takes ownership
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  enum class State { received, closed, timed_out };
  struct Message {
    State state = State::closed;
    std::string text;
    int descriptor = -1;  // the receiver's to close
  };

  int socket() const { return socket_; }
  bool send(const std::string& text, int descriptor = -1) const;  // false if the other end is gone
  // Times out only between messages, and early if a signal arrives.
  Message receive(Clock::time_point deadline = Clock::time_point::max()) const;

 private:
  int socket_;
};

}  // namespace kernvet
