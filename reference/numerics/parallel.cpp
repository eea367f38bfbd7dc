#include "reference/numerics/parallel.h"

#include <omp.h>
#include <pthread.h>

#include <exception>

namespace kernvet::reference {
namespace {

thread_local bool one_thread = false;

// A fork copies OpenMP's record of its threads but not the threads, so a team would wait forever.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, use_one_thread_here);

}  // namespace

void for_each_index(Index count, bool independent, const std::function<void(Index)>& work) {
  if (!independent || count <= 1 || one_thread || omp_in_parallel() != 0) {
    for (Index i = 0; i < count; ++i) work(i);
    return;
  }
  std::exception_ptr failure;  // none may leave an OpenMP region
#pragma omp parallel for schedule(dynamic)
  for (Index i = 0; i < count; ++i) {
    try {
      work(i);
    } catch (...) {
#pragma omp critical
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void use_one_thread_here() { one_thread = true; }

}  // namespace kernvet::reference
