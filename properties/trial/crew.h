// The crew is the set of workers that --jobs asks for. With several, they run cases ahead of the
// search. The search still takes the results in order, so it finds what one worker would.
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
  // Gives the case of a call. It must be safe to call from any thread.
  using Draws = std::function<std::optional<Descriptor>(CallId)>;

  Crew(Worker& first, int size, Seconds timeout, Draws draws);
  ~Crew();

  bool has_room_for(double bytes) const;
  // One worker runs these cases in order, each up to `attempts` times while it skips them.
  void start(std::vector<Index> cases, Index attempts, double bytes);
  // Returns the result of this call, and makes the call now if it was not started. Results of
  // earlier cases are dropped.
  MadeCall take(CallId id, const Descriptor& descriptor);
  // Forgets all that was started, and leaves every worker idle.
  void halt();

  CallId call_of(int worker, Index place) const { return histories_[worker][place]; }

 private:
  using Calls = std::map<CallId, MadeCall>;
  using Job = std::packaged_task<Calls(int worker)>;
  // The cases that one worker was given together.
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

  std::mutex guard_;  // protects the next two
  std::deque<Job> jobs_;
  bool is_ending_ = false;
  std::condition_variable changed_;
  std::vector<std::thread> threads_;  // none for a crew of one
};

}  // namespace kernvet
