// The order that CUDA promises between launches, copies and fills. Each runs to its end when it is
// called, but a GPU may overlap any two that no stream, event or wait of the host's puts in order.
// So each is compared with the earlier ones that it need not follow, by vector clocks.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <string>

#include "emulator/machine/footprint.h"

namespace kernvet::cuda::ptx {

// A stream's handle points to this. The handles 0 and 1 are the default stream, and 2 is
// the calling thread's own.
struct StreamSettings {
  static constexpr unsigned kNonBlocking = 1;  // it is not ordered with the default stream

  unsigned flags = 0;
  int priority = 0;
};
using Stream = const StreamSettings*;

inline bool is_default(Stream stream) { return reinterpret_cast<std::uintptr_t>(stream) <= 2; }

class Streams {
 public:
  // For each stream, how much of its work comes before the clock's owner.
  using Progress = std::map<Stream, std::uint64_t>;

  // Until the program makes a stream, no work can overlap, and none needs its bytes recorded.
  std::atomic<bool> are_several = false;

  // Gives each stream one handle: null for the default one.
  Stream resolved(Stream stream);
  // Throws Fault if the work races with earlier work. `name` is such as "cudaMemcpyAsync".
  void submit(Stream stream, std::string name, std::vector<Footprint::Span> spans);
  Progress record(Stream stream);
  void make_wait(Stream stream, const Progress& event);
  // The host has waited, so all later work comes after these.
  void finish(const Progress& progress);
  void finish_all();
  // The memory is freed, and its addresses may be given out again.
  void forget(std::uint64_t begin, std::uint64_t end);

 private:
  struct Work {
    std::uint64_t number;
    std::string name;
    std::vector<Footprint::Span> spans;
  };
  struct Queue {
    Progress progress;
    std::deque<Work> unfinished;
  };

  Queue& caught_up(Stream stream);

  std::mutex mutex_;
  std::map<Stream, Queue> queues_;
  std::uint64_t works_ = 0;
};

}  // namespace kernvet::cuda::ptx
