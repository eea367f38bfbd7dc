// The one protocol between the driver and any backend's worker. The worker greets with what its
// backend declares; then each request names tensors in shared memory, and gets one reply.
#pragma once

#include <string>

#include <stdexcept>
#include "properties/worker/backend.h"
#include "properties/worker/channel.h"
#include "properties/worker/placement.h"

namespace kernvet {

struct Outcome {
  // `lacking`: the emulator cannot run the kernel, which is not the kernel's choice or fault.
  enum class Kind { done, unsupported, error, crash, hang, memory, race, lacking };
  Kind kind = Kind::done;
  std::string message;
  double seconds = 0;                // inside the kernel
  std::vector<std::string> written;  // the outputs
  std::vector<std::string> notes;
  bool let_go = false;  // the kernel kept no reference to its tensors
  CallAccount account;
};

// Ends a call with a given outcome. An emulator throws it for a race, a Python kernel for its own
// timeout, and a GPU backend for an illegal address, which counts as a crash.
class Stopped : public std::runtime_error {
 public:
  Stopped(Outcome::Kind its_kind, const std::string& message)
      : std::runtime_error(message), kind(its_kind) {}
  Outcome::Kind kind;
};

// The driver's side. `threads` of 0 leaves the count to the backend.
// With `timed_calls`, the kernel runs that many times, for their speed.
std::string encode_request(const PlacedCase& placed, int threads, Index timed_calls,
                           const CallContext& context);
Outcome decode_reply(const std::string& text);
// Rethrows the InvalidInput or Unsupported that kept the backend from loading.
BackendInfo decode_greeting(const std::string& text);

// All of a case's memory, as a worker's kernel gets it.
const SharedMemory& memory_of(const Case& received);

// The worker's side. Returns when the driver closes the channel.
// `while_idle` runs a few times a second.
void serve(const Channel& channel, const std::function<Backend()>& load,
           const std::function<void()>& while_idle = {});

}  // namespace kernvet
