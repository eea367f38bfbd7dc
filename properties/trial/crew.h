// The workers of one search. A search takes its calls in order, whatever the size of the crew, so
// its result is that of one worker. A larger crew has made those calls ahead of time.
#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <map>
#include <thread>

#include "properties/trial/trial.h"

namespace kernvet {

struct CallId {
  Index index = 0, attempt = 0;  // in the schedule
  auto operator<=>(const CallId&) const = default;
};

struct MadeCall {
  Trial trial;
  Seconds taken{};
  int worker = 0;
  Index place = 0;  // among that worker's calls
};

class Crew {
 public:
  static constexpr int kMost = 256;
  // It is called from any thread.
  using Draws = std::function<std::optional<Descriptor>(CallId)>;

  Crew(Worker& first, int size, Seconds timeout, Draws draws);
  ~Crew();

  bool has_room_for(double bytes) const;
  // One worker runs these cases in order, each up to `attempts` times while it skips them.
  void start(std::vector<Index> cases, Index attempts, double bytes);
  // Makes the call, unless it was started. Forgets those of earlier cases.
  MadeCall take(CallId id, const Descriptor& descriptor);
  // Forgets all that was started, and leaves every worker idle.
  void halt();

  CallId call_of(int worker, Index place) const { return histories_[worker][place]; }

 private:
  using Calls = std::map<CallId, MadeCall>;
  using Job = std::packaged_task<Calls(int worker)>;
  struct Stint {
    Index first;  // of its cases
    double bytes;
    std::future<Calls> calls;
  };

  MadeCall call(int worker, CallId id, const Descriptor& descriptor);
  std::future<Calls> submit(Job job);
  void serve(int worker, const std::vector<const Op*>& ops);

  Seconds timeout_;
  Draws draws_;
  std::vector<std::unique_ptr<Worker>> others_;
  std::vector<Worker*> workers_;
  std::vector<std::vector<CallId>> histories_;  // by worker
  std::deque<Stint> stints_;
  Calls made_;
  std::atomic<bool> is_halting_ = false;

  std::mutex guard_;  // of these two
  std::deque<Job> jobs_;
  bool is_ending_ = false;
  std::condition_variable changed_;
  std::vector<std::thread> threads_;  // none for a crew of one
};

}  // namespace kernvet
