// Pinned and managed memory belongs to the host too, which must not touch it while work that it has
// not waited for does. Such pages are protected between calls, so that the host's access traps.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "emulator/runtime/stand_in/device_memory.h"

namespace kernvet::cuda::ptx {

class HostWatch {
 public:
  // Bytes that unfinished work reads or writes.
  struct Use {
    Address begin, end;
    bool is_write;
    std::string work;
  };

  // `uses` is asked whenever the last pause ends.
  HostWatch(const DeviceMemory& memory, std::function<std::vector<Use>()> uses)
      : memory_(memory), find_uses_(std::move(uses)) {}

  // The emulator locks this while it works, or changes what is unfinished. Locks may overlap.
  void lock();
  void unlock();

  // Opens the page of a trapped access. Gives its finding, or "" if it was to other bytes of the
  // page. Gives nothing if the trap was not this watch's.
  std::optional<std::string> answer_trap(Address address);

 private:
  struct Pages {
    Address begin, end;
    int protection;
  };

  Pages pages_of(const Use& use) const;
  const Use* use_at(Address address, bool is_write) const;

  const DeviceMemory& memory_;
  std::function<std::vector<Use>()> find_uses_;
  std::mutex mutex_;
  int pauses_ = 0;
  std::vector<Use> uses_;
  std::vector<Pages> protected_;
  std::map<Address, int> traps_;  // by page, since it was protected
};

}  // namespace kernvet::cuda::ptx
