#include "optimized/cpu/runtime/runtime.h"

#include <fmt/format.h>
#include <hwy/cache_control.h>
#include <hwy/targets.h>
#include <omp.h>

#include <algorithm>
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
