#include "reference/parallel.h"

#include <exception>

namespace kernvet::reference {
namespace {

thread_local bool one_thread = false;

}  // namespace

void for_each_index(Index count, bool independent, const std::function<void(Index)>& work) {
  std::exception_ptr failure;  // none may leave an OpenMP region
#pragma omp parallel for schedule(dynamic) if (independent && count > 1 && !one_thread)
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
