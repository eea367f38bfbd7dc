#include "reference/numerics/parallel.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "support/machine.h"

namespace kernvet::reference {
namespace {

thread_local bool one_thread = false;

}  // namespace

// OpenMP's idle threads would spin on the cores that the kernel under test needs.
void for_each_index(Index count, bool independent, const std::function<void(Index)>& work) {
  const bool in_order = !independent || one_thread || omp_in_parallel() != 0;
  const Index threads = in_order ? 1 : std::min<Index>(count, thread_count());
  if (threads <= 1) {
    for (Index i = 0; i < count; ++i) work(i);
    return;
  }
  std::atomic<Index> next = 0;
  std::mutex guard;
  std::exception_ptr failure;
  const auto take_part = [&] {
    one_thread = true;
    try {
      for (Index i = next++; i < count; i = next++) work(i);
    } catch (...) {
      const std::lock_guard lock(guard);
      failure = std::current_exception();
    }
    one_thread = false;
  };
  {
    std::vector<std::jthread> helpers;
    while (std::ssize(helpers) + 1 < threads) helpers.emplace_back(take_part);
    take_part();
  }
  if (failure) std::rethrow_exception(failure);
}

void use_one_thread_here() { one_thread = true; }

}  // namespace kernvet::reference
