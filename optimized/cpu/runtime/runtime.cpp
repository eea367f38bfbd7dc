#include "optimized/cpu/runtime/runtime.h"

#include <fmt/format.h>
#include <hwy/cache_control.h>
#include <hwy/targets.h>
#include <omp.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <cstdlib>
#include <cstring>
#include <new>

#include "optimized/cpu/runtime/parallel.h"
#include "support/error.h"
#include "support/machine.h"

namespace kernvet::cpu {
namespace {

// Read once: choosing a target hides the others from Highway.
const std::vector<std::int64_t>& highway_targets() {
  static const std::vector<std::int64_t> targets = hwy::SupportedAndGeneratedTargets();
  return targets;
}

std::string target_name(std::int64_t target) {
  std::string name = hwy::TargetName(target);
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
  if (name.starts_with("avx3")) name.replace(0, 4, "avx512");
  return name;
}

}  // namespace

std::vector<std::string> simd_targets() {
  std::vector<std::string> names(highway_targets().size());
  std::ranges::transform(highway_targets(), names.begin(), target_name);
  return names;
}

void use_simd_target(std::string_view name) {
  for (const std::int64_t target : highway_targets()) {
    if (target_name(target) == name) return hwy::SetSupportedTargetsForTest(target);
  }
  throw Unsupported(fmt::format("SIMD target '{}' is not available here; these are: {}", name,
                                fmt::join(simd_targets(), ", ")));
}

int threads() { return thread_count(); }

void set_threads(int count) { set_thread_count(count); }

void prefer_huge_pages(void* memory, Index bytes) { advise_huge_pages(memory, bytes); }

float* Workspace::reserve(Index floats) {
  if (floats > capacity_) {
    memory_.reset();
    capacity_ = 0;
    void* memory = std::aligned_alloc(64, round_up(floats, 16) * sizeof(float));
    if (memory == nullptr) throw std::bad_alloc();
    memory_.reset(static_cast<float*>(memory), std::free);
    capacity_ = floats;
    prefer_huge_pages(memory, bytes());
    if (poisoned_) poison();
  }
  return memory_.get();
}

void Workspace::poison() {
  poisoned_ = true;
  if (memory_) std::memset(memory_.get(), 0xFF, bytes());
}

Workspace& thread_workspace() {
  thread_local Workspace workspace;
  return workspace;
}

int workers_for(Index tasks) { return static_cast<int>(std::clamp<Index>(tasks, 1, threads())); }

thread_local void (*task_observer)(Index) = nullptr;

void run_tasks(Index tasks, bool shared, const void* context,
               void (*run)(const void*, Index, int)) {
  if (task_observer != nullptr && tasks > 0) task_observer(shared ? tasks : 1);
  if (!shared || tasks <= 1 || threads() == 1) {
    for (Index task = 0; task < tasks; ++task) run(context, task, 0);
    hwy::FlushStream();
    return;
  }
  // Each thread starts on a run of tasks of its own, so that neighbours, and a repeated small call,
  // find their data in its cache. It then helps with the other runs.
  struct alignas(64) Taken {
    std::atomic<Index> count = 0;
  };
  const int workers = workers_for(tasks);
  std::vector<Taken> taken(workers);
  // Always the whole team, since libgomp ends the threads that a smaller one leaves out.
#pragma omp parallel num_threads(threads())
  {
    const int worker = omp_get_thread_num();
    for (int turn = 0; worker < workers && turn < workers; ++turn) {
      const int owner = (worker + turn) % workers;
      const Index first = tasks * owner / workers, end = tasks * (owner + 1) / workers;
      for (Index task = first + taken[owner].count++; task < end;
           task = first + taken[owner].count++)
        run(context, task, worker);
    }
    hwy::FlushStream();  // stores that bypass the cache are not ordered with others
  }
}

Index second_cache_bytes() {
  // Some systems report 0.
  static const Index bytes = std::clamp<Index>(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10, 2 << 20);
  return bytes;
}

}  // namespace kernvet::cpu
