#include "properties/trial/crew.h"

#include <utility>

#include "properties/judge/effort.h"
#include "properties/op/own_op.h"

namespace kernvet {

Crew::Crew(Worker& first, int size, Seconds timeout, Draws draws)
    : timeout_(timeout), draws_(std::move(draws)), workers_{&first}, histories_(size) {
  if (size == 1) return;
  while (std::ssize(workers_) < size)
    workers_.push_back(others_.emplace_back(first.another()).get());
  for (int worker = 0; worker < size; ++worker)
    threads_.emplace_back(&Crew::serve, this, worker, all_ops());
}

Crew::~Crew() {
  is_halting_ = true;
  {
    const std::lock_guard lock(guard_);
    is_ending_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

bool Crew::has_room_for(double bytes) const {
  for (const Stint& stint : stints_) bytes += stint.bytes;
  // Many cases are queued for each worker, so that one slow case does not leave the others idle.
  return stints_.size() < 16 * threads_.size() && bytes < usable_bytes() / 8;
}

void Crew::start(std::vector<Index> cases, Index attempts, double bytes) {
  const Index first = cases.front();
  Job job([this, cases = std::move(cases), attempts](int worker) {
    Calls calls;
    for (const Index index : cases) {
      for (CallId id{index}; id.attempt < attempts && !is_halting_; ++id.attempt) {
        const std::optional<Descriptor> descriptor = draws_(id);
        if (!descriptor) break;
        const MadeCall& made = calls[id] = call(worker, id, *descriptor);
        // The search will stop there, and each further hang would cost it a timeout.
        if (made.trial.failure == Failure::hang) is_halting_ = true;
        if (!made.trial.skipped || !made.trial.lacking.empty()) break;
      }
    }
    return calls;
  });
  stints_.push_back({first, bytes, submit(std::move(job))});
}

MadeCall Crew::take(CallId id, const Descriptor& descriptor) {
  if (threads_.empty()) return call(0, id, descriptor);
  while (!stints_.empty() && stints_.front().first <= id.index) {
    std::future<Calls> calls = std::move(stints_.front().calls);
    stints_.pop_front();
    made_.merge(calls.get());
  }
  made_.erase(made_.begin(), made_.lower_bound(id));
  if (!made_.contains(id)) {
    made_.merge(submit(Job([&](int worker) {
                  return Calls{{id, call(worker, id, descriptor)}};
                })).get());
  }
  return std::move(made_.extract(id).mapped());
}

void Crew::halt() {
  is_halting_ = true;
  for (const Stint& stint : stints_) stint.calls.wait();
  stints_.clear();
  made_.clear();
  is_halting_ = false;
}

MadeCall Crew::call(int worker, CallId id, const Descriptor& descriptor) {
  const Clock::time_point start = Clock::now();
  histories_[worker].push_back(id);
  Trial trial = execute_in_search(*workers_[worker], descriptor, timeout_);
  return {std::move(trial), Clock::now() - start, worker, std::ssize(histories_[worker]) - 1};
}

std::future<Crew::Calls> Crew::submit(Job job) {
  std::future<Calls> calls = job.get_future();
  const std::lock_guard lock(guard_);
  jobs_.push_back(std::move(job));
  changed_.notify_one();
  return calls;
}

void Crew::serve(int worker, const std::vector<const Op*>& ops) {
  const OpScope scope(ops);
  while (true) {
    std::unique_lock lock(guard_);
    changed_.wait(lock, [&] { return is_ending_ || !jobs_.empty(); });
    if (is_ending_) break;
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    job(worker);
  }
  workers_[worker]->stop();  // a worker dies with the thread that started it
}

}  // namespace kernvet
