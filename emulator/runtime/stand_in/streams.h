// The order that CUDA promises between launches, copies, fills and libraries' calls. Each runs to
// its end when it is called, but a GPU may overlap any two that no stream, event or wait of the
// host's puts in order. So each is compared with the earlier ones that it need not follow, by
// vector clocks.
#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>

#include "emulator/machine/footprint.h"
#include "emulator/runtime/stand_in/host_watch.h"

namespace kernvet::cuda::ptx {

// A stream's handle points to this. The handles 0 and 1 are the default stream, and 2 is
// the calling thread's own.
struct StreamSettings {
  static constexpr unsigned kNonBlocking = 1;  // it is not ordered with the default stream

  unsigned flags = 0;
  int priority = 0;
  bool is_destroyed = false;
};
using Stream = const StreamSettings*;

// Makes the handle 0 mean the thread's own stream; see per_thread_calls.cpp.
inline thread_local bool is_default_per_thread = false;

inline bool is_default(Stream stream) { return reinterpret_cast<std::uintptr_t>(stream) <= 2; }

class Streams {
 public:
  // For each stream, how much of its work comes before the clock's owner.
  using Progress = std::map<Stream, std::uint64_t>;

  explicit Streams(const DeviceMemory& memory)
      : host_watch(memory, [this] { return uses_of_host_memory(); }), memory_(memory) {}

  // Throws Fault if the work races with earlier work. `name` is such as "cudaMemcpyAsync".
  // The host may poll for the results of work that `signals_host`.
  void submit(Stream stream, const std::string& name, std::vector<Footprint::Span> spans,
              bool signals_host = false);
  Progress record(Stream stream);
  void make_wait(Stream stream, const Progress& event);
  // The host has waited, so all later work comes after these.
  void finish(const Progress& progress);
  void finish_all();
  // Whether the work has ended. The first answer is no, so that a query cannot serve as a wait.
  bool query(const Progress& progress);
  // The allocation is freed, and its addresses may be given out again.
  void forget(Address begin);

  // On a GPU, PyTorch hands a freed tensor's memory straight to the next tensor of the stream that
  // made it, its `home`. It waits only for the streams that were named with `record_stream`.
  void record_stream(Address begin, Stream stream);
  void free_tensor(Address begin, Index bytes, Stream home);
  void make_tensor(Address begin, Index bytes, Stream home);

  HostWatch host_watch;

 private:
  // What one piece of work did to one allocation.
  struct Work {
    Stream stream;
    std::uint64_t number;
    std::string name;
    std::vector<Footprint::Span> spans;
    bool signals_host = false;
    Index freed_bytes = 0;  // of the tensor that it used, if that has been freed
  };

  Progress& caught_up(Stream stream);
  bool has_ended(Stream stream, std::uint64_t number) const;
  void add_work(std::vector<Work>& of_allocation, Work work, Progress& awaited);
  std::vector<HostWatch::Use> uses_of_host_memory();

  const DeviceMemory& memory_;
  std::mutex mutex_;
  std::map<Stream, Progress> clocks_;
  std::map<Address, std::vector<Work>> unfinished_;  // by the allocation's start
  std::set<Address> host_allocations_;               // those of them that are pinned or managed
  std::map<Address, std::set<Stream>> recorded_;
  std::map<Stream, std::vector<Work>> on_freed_tensors_;  // by their home
  Progress finished_, queried_;
  std::uint64_t works_ = 0, works_before_last_wait_ = 0;  // a wait for the whole device
};

}  // namespace kernvet::cuda::ptx
