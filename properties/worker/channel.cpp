#include "properties/worker/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>

namespace kernvet {
namespace {

using Length = std::uint32_t;
constexpr Length kLongestMessage = 1U << 24;

// A message's length, with room for one descriptor beside it.
struct Envelope {
  Length length = 0;
  iovec part{&length, sizeof length};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &part,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

template <class Call>
ssize_t retrying(const Call& call) {
  ssize_t result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

}  // namespace

Channel::~Channel() { close(socket_); }

bool Channel::send(const std::string& text, int descriptor) const {
  Envelope envelope{static_cast<Length>(text.size())};
  if (descriptor >= 0) {
    cmsghdr* attachment = CMSG_FIRSTHDR(&envelope.header);
    attachment->cmsg_len = CMSG_LEN(sizeof descriptor);
    attachment->cmsg_level = SOL_SOCKET;
    attachment->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(attachment), &descriptor, sizeof descriptor);
  } else {
    envelope.header.msg_control = nullptr;
    envelope.header.msg_controllen = 0;
  }
  if (retrying([&] { return sendmsg(socket_, &envelope.header, MSG_NOSIGNAL); }) < 0) return false;
  for (std::size_t done = 0; done < text.size();) {
    const ssize_t sent = retrying(
        [&] { return ::send(socket_, text.data() + done, text.size() - done, MSG_NOSIGNAL); });
    if (sent < 0) return false;
    done += sent;
  }
  return true;
}

Channel::Message Channel::receive(Clock::time_point deadline) const {
  const double left = Seconds(deadline - Clock::now()).count();
  pollfd waiting{socket_, POLLIN, 0};
  if (poll(&waiting, 1, static_cast<int>(std::clamp(left * 1000 + 1, 0.0, 2e9))) <= 0) {
    return {State::timed_out};
  }
  Envelope envelope;
  const ssize_t got =
      retrying([&] { return recvmsg(socket_, &envelope.header, MSG_WAITALL | MSG_CMSG_CLOEXEC); });
  if (got != sizeof(Length) || envelope.length > kLongestMessage) return {};
  Message message{State::received, std::string(envelope.length, '\0')};
  if (const cmsghdr* attachment = CMSG_FIRSTHDR(&envelope.header)) {
    std::memcpy(&message.descriptor, CMSG_DATA(attachment), sizeof message.descriptor);
  }
  for (std::size_t done = 0; done < message.text.size();) {
    const ssize_t part = retrying(
        [&] { return recv(socket_, message.text.data() + done, message.text.size() - done, 0); });
    if (part <= 0) return {};
    done += part;
  }
  return message;
}

}  // namespace kernvet
