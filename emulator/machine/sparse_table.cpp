#include "emulator/machine/sparse_table.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>

namespace kernvet::cuda::ptx {
namespace {

constexpr std::size_t kHugePage = 2 << 20, kMostOnHeap = 32 << 10, kMostSpare = 128 << 20;

// Clearing a dense table that an earlier launch left costs less than the faults of new pages.
struct SpareMappings {
  std::mutex mutex;
  std::multimap<std::size_t, void*> by_size;
  std::size_t bytes = 0;
};
SpareMappings& spare_mappings = *new SpareMappings;  // a program may launch kernels while it exits

void* take_spare(std::size_t size) {
  const std::lock_guard lock(spare_mappings.mutex);
  const auto spare = spare_mappings.by_size.extract(size);
  spare_mappings.bytes -= spare ? size : 0;
  return spare ? spare.mapped() : nullptr;
}

void keep_spare(void* memory, std::size_t size) {
  const std::lock_guard lock(spare_mappings.mutex);
  spare_mappings.by_size.emplace(size, memory);
  for (spare_mappings.bytes += size; spare_mappings.bytes > kMostSpare;) {
    const auto largest = spare_mappings.by_size.extract(std::prev(spare_mappings.by_size.end()));
    munmap(largest.mapped(), largest.key());
    spare_mappings.bytes -= largest.key();
  }
}

void* map_zeros(std::size_t size, bool is_dense) {
  void* const memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  if (size >= kHugePage) madvise(memory, size, is_dense ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  return memory;
}

}  // namespace

std::shared_ptr<void> zeroed_memory(std::size_t bytes, bool is_dense) {
  if (bytes <= kMostOnHeap) {
    void* memory = std::calloc(bytes + 1, 1);
    if (memory == nullptr) throw std::bad_alloc();
    return {memory, std::free};
  }
  if (!is_dense) return {map_zeros(bytes, false), [bytes](void* memory) { munmap(memory, bytes); }};
  const std::size_t step = std::bit_floor(bytes) / 4, size = (bytes + step - 1) / step * step;
  void* spare = take_spare(size);
  return {spare != nullptr ? std::memset(spare, 0, bytes) : map_zeros(size, true),
          [size](void* memory) { keep_spare(memory, size); }};
}

}  // namespace kernvet::cuda::ptx
