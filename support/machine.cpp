#include "support/machine.h"

#include <omp.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "support/error.h"

namespace kernvet {
namespace {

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

int thread_count() { return forked ? 1 : omp_get_max_threads(); }

void allow_threads_after_fork() { forked = false; }

void set_thread_count(int count) {
  if (count < 1)
    throw InvalidInput("the thread count is " + std::to_string(count) + ", expected at least 1");
  omp_set_num_threads(count);
}

void advise_huge_pages(void* memory, std::int64_t bytes) {
  constexpr std::int64_t kHugePage = 2 << 20;
  const std::int64_t lead = -reinterpret_cast<std::uintptr_t>(memory) % kHugePage;
  // Only advice, so a refusal changes nothing.
  if (bytes >= lead + kHugePage)
    madvise(static_cast<char*>(memory) + lead, (bytes - lead) / kHugePage * kHugePage,
            MADV_HUGEPAGE);
}

std::string variable_or(const char* name, const std::string& fallback) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

std::shared_ptr<const std::string> temporary_folder() {
  std::string path = std::filesystem::temp_directory_path() / "kernvet-XXXXXX";
  if (mkdtemp(path.data()) == nullptr)
    throw std::system_error(errno, std::generic_category(), "cannot make " + path);
  return {new std::string(path), [](const std::string* made) {
            std::error_code ignored;
            std::filesystem::remove_all(*made, ignored);
            delete made;
          }};
}

}  // namespace kernvet
