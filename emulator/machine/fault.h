// What the emulator sees a kernel do wrong, and a GPU may hide.
#pragma once

#include <string>

#include "emulator/ptx/lanes.h"
#include "support/error.h"

namespace kernvet::cuda::ptx {

class Fault : public DeviceError {
 public:
  enum class Kind { memory, race, error, hang };

  // The report puts "thread 5" before the text. `other` is the second access of a race, or the
  // instruction that gave an undefined value.
  Fault(Kind its_kind, const std::string& text, int its_thread = -1, Site its_other = kNoSite)
      : DeviceError(text), kind(its_kind), thread(its_thread), other(its_other) {}

  Kind kind;
  int thread;  // in its block; -1 if no one thread is at fault
  Site other;
  const char* role_of_other = kind == Kind::race ? "the other was" : "which was read";
};

// A thread used a value that nothing had defined by then.
class UndefinedUse : public Fault {
 public:
  UndefinedUse(const std::string& text, int its_thread, Site source = kNoSite)
      : Fault(Kind::memory, text, its_thread, source) {}
};

// The kernel ran into PTX that the executor does not have. That is no fault of the kernel's.
class Lacking : public Unsupported {
 public:
  using Unsupported::Unsupported;
};

}  // namespace kernvet::cuda::ptx
