// Pinned and managed memory belongs to the host too, which must not touch it while work that it has
// not waited for does. Such pages are protected between calls, so that the host's access traps.
#pragma once

#include <atomic>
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
  // Protects that page again, unless it has trapped so often that the program would crawl.
  void close_page(Address address);

  // False for most bytes that are not protected. It takes no lock, and needs no device.
  static bool may_protect(Address begin, Address end) {
    return begin < hull_end_ && end > hull_begin_;
  }
  // The finding for an access to these bytes, or "".
  std::string race_of(Address begin, Address end, bool is_write);

 private:
  struct Pages {
    Address begin, end;
    int protection;
  };

  Pages pages_of(const Use& use) const;
  std::string find_race(Address begin, Address end, bool is_write) const;

  const DeviceMemory& memory_;
  std::function<std::vector<Use>()> find_uses_;
  std::mutex mutex_;
  int pauses_ = 0;
  std::vector<Use> uses_;
  std::vector<Pages> protected_;
  struct Traps {
    int count = 0;
    bool is_readable = false;
  };
  std::map<Address, Traps> traps_;  // by page, since it was protected
  static inline std::atomic<Address> hull_begin_ = 0, hull_end_ = 0;
};

}  // namespace kernvet::cuda::ptx
