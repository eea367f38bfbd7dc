#include "properties/worker/shared_memory.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <map>
#include <mutex>
#include <system_error>

namespace kernvet {
namespace {

constexpr Index kLeastSpareBytes = 1 << 20, kMostSpareBytes = 128 << 20;

// At most one of each capacity, which is a power of two.
struct Spares {
  std::mutex guard;
  std::map<Index, std::unique_ptr<SharedMemory>> by_capacity;
};

Spares& spares() {
  static Spares all;
  return all;
}

int new_memory_file(Index bytes) {
  const int descriptor = memfd_create("kernvet", MFD_CLOEXEC);
  if (descriptor < 0 || ftruncate(descriptor, bytes) == 0) return descriptor;
  close(descriptor);
  return -1;
}

}  // namespace

SharedMemory::SharedMemory(Index bytes) : SharedMemory(new_memory_file(bytes), bytes) {}

SharedMemory::SharedMemory(int descriptor, Index bytes)
    : descriptor_(descriptor), bytes_(bytes), capacity_(bytes) {
  void* mapped = descriptor < 0 ? MAP_FAILED
                                : mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                       MAP_SHARED | MAP_NORESERVE, descriptor, 0);
  if (mapped == MAP_FAILED) {
    const int error = errno;
    if (descriptor >= 0) close(descriptor);
    throw std::system_error(error, std::generic_category(),
                            fmt::format("cannot map {} bytes of shared memory", bytes));
  }
  data_ = static_cast<std::byte*>(mapped);
}

SharedMemory::~SharedMemory() {
  munmap(data_, capacity_);
  close(descriptor_);
}

std::shared_ptr<SharedMemory> SharedMemory::for_case(Index bytes) {
  std::unique_ptr<SharedMemory> memory;
  const auto capacity =
      static_cast<Index>(std::bit_ceil<std::uint64_t>(std::max(bytes, kLeastSpareBytes)));
  {
    const std::lock_guard lock(spares().guard);
    if (bytes > 2 * kMostSpareBytes) spares().by_capacity.clear();  // such a case needs the room
    if (bytes > kMostSpareBytes) return std::make_shared<SharedMemory>(bytes);
    const auto spare = spares().by_capacity.lower_bound(capacity);
    if (spare != spares().by_capacity.end())
      memory = std::move(spares().by_capacity.extract(spare).mapped());
  }
  if (!memory) memory = std::make_unique<SharedMemory>(capacity);
  memory->bytes_ = bytes;
  memory->reusable_ = false;
  return {memory.release(), [](SharedMemory* released) {
            std::unique_ptr<SharedMemory> spare(released);
            spare->used_before_ = std::max(spare->used_before_, spare->bytes_);
            const std::lock_guard lock(spares().guard);
            if (spare->reusable_)
              spares().by_capacity.try_emplace(released->capacity_, std::move(spare));
          }};
}

void SharedMemory::map_ahead() const {
  constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ
  if (bytes_ <= kMostSpareBytes) madvise(data_, bytes_, kPopulateRead);
}

void SharedMemory::populate(Index first, Index bytes) const {
  // Only advice, so a refusal changes nothing. It is about twice as fast as a fault for each page.
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which older headers lack
  const Index begin = std::max(first, used_before_) / sysconf(_SC_PAGESIZE) * sysconf(_SC_PAGESIZE);
  if (first + bytes > used_before_) madvise(data_ + begin, first + bytes - begin, kPopulateWrite);
}

}  // namespace kernvet
