#include "emulator/machine/sparse_table.h"

#include <sys/mman.h>

#include <cstdlib>

namespace kernvet::cuda::ptx {

std::shared_ptr<void> zeroed_memory(std::size_t bytes, bool is_dense) {
  constexpr std::size_t kHugePage = 2 << 20, kMostCleared = 32 << 10;
  // Clearing memory that is used again costs less than the faults of new pages.
  if (bytes <= (is_dense ? kHugePage / 2 : kMostCleared)) {
    void* memory = std::calloc(bytes + 1, 1);
    if (memory == nullptr) throw std::bad_alloc();
    return {memory, std::free};
  }
  const std::size_t mapped = bytes + (is_dense ? 2 * kHugePage : 0);
  void* const memory = mmap(nullptr, mapped, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  madvise(memory, mapped, is_dense ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  void* first = memory;
  std::size_t room = mapped;
  return {std::align(is_dense ? kHugePage : 1, bytes, first, room),
          [memory, mapped](void*) { munmap(memory, mapped); }};
}

}  // namespace kernvet::cuda::ptx
