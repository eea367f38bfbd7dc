#include "optimized/cpu/runtime.h"

#include <fmt/format.h>
#include <hwy/cache_control.h>
#include <hwy/targets.h>
#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <cstring>
#include <new>

#include "optimized/cpu/parallel.h"
#include "reference/spec/checks.h"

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

// A fork copies OpenMP's record of its threads but not the threads, so a team would wait forever.
thread_local bool forked = false;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { forked = true; });

cpu_set_t processors_of_first_places(int places) {
  cpu_set_t processors{};
  for (int place = 0; place < places; ++place) {
    std::vector<int> numbers(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, numbers.data());
    for (const int number : numbers) CPU_SET(number, &processors);
  }
  return processors;
}

// Under OMP_PROC_BIND or OMP_PLACES, OpenMP ties the main thread to its first place as it loads,
// and every worker process and plain thread would inherit that one core. OpenMP's own threads stay
// bound.
bool unbind_main_thread() {
  if (omp_get_num_places() < 2) return false;
  const cpu_set_t first = processors_of_first_places(1);
  const cpu_set_t all = processors_of_first_places(omp_get_num_places());
  cpu_set_t current{};
  return sched_getaffinity(0, sizeof current, &current) == 0 && CPU_EQUAL(&current, &first) &&
         sched_setaffinity(0, sizeof all, &all) == 0;
}
[[maybe_unused]] const bool unbound = unbind_main_thread();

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

int threads() { return forked ? 1 : omp_get_max_threads(); }

void set_threads(int count) {
  if (count < 1) reject("the thread count is {}, expected at least 1", count);
  omp_set_num_threads(count);
}

void prefer_huge_pages(void* memory, Index bytes) {
  constexpr Index kHugePage = 2 << 20;
  const Index lead = -reinterpret_cast<std::uintptr_t>(memory) % kHugePage;
  // Only advice, so a refusal changes nothing.
  if (bytes >= lead + kHugePage)
    madvise(static_cast<char*>(memory) + lead, (bytes - lead) / kHugePage * kHugePage,
            MADV_HUGEPAGE);
}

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

void run_tasks(Index tasks, const void* context, void (*run)(const void*, Index, int)) {
  if (workers_for(tasks) == 1) {
    for (Index task = 0; task < tasks; ++task) run(context, task, 0);
    hwy::FlushStream();
    return;
  }
#pragma omp parallel for schedule(dynamic) num_threads(workers_for(tasks))
  for (Index task = 0; task < tasks; ++task) {
    run(context, task, omp_get_thread_num());
    hwy::FlushStream();  // stores that bypass the cache are not ordered with others
  }
}

}  // namespace kernvet::cpu
