#include "emulator/runtime/stand_in/host_watch.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "emulator/runtime/stand_in/host_guard.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr int kOpen = PROT_READ | PROT_WRITE;
constexpr int kMostTrapsOfPage = 1024;

Address page_bytes() { return sysconf(_SC_PAGESIZE); }

bool protect(Address begin, Address end, int protection) {
  return mprotect(host_pointer(begin), end - begin, protection) == 0;
}

}  // namespace

// Each access to a protected page takes microseconds, so a long span spares the pages that it
// shares with its neighbours. Registered memory spares those that it shares with the program's
// other data.
HostWatch::Pages HostWatch::pages_of(const Use& use) const {
  const Address page = page_bytes();
  const DeviceMemory::Range range = *memory_.range_of(host_pointer(use.begin));
  const bool widens = range.has_own_pages && use.end - use.begin < 2 * page;
  const bool is_last = range.has_own_pages && use.end == range.begin + range.bytes;
  return {(use.begin + (widens ? 0 : page - 1)) & -page,
          (use.end + (widens || is_last ? page - 1 : 0)) & -page,
          use.is_write ? PROT_NONE : PROT_READ};
}

void HostWatch::lock() {
  const std::lock_guard lock(mutex_);
  ++pauses_;
  for (const Pages& pages : protected_) protect(pages.begin, pages.end, kOpen);
  protected_.clear();
  hull_end_ = 0;
  uses_.clear();
  traps_.clear();
}

void HostWatch::unlock() {
  const std::lock_guard lock(mutex_);
  if (--pauses_ > 0) return;
  uses_ = find_uses_();
  if (uses_.empty()) return;
  catch_bad_accesses();
  // Writes come last, so that their protection holds on a page that is also read.
  std::ranges::sort(uses_, {}, [](const Use& use) { return std::pair(use.is_write, use.begin); });
  for (const Use& use : uses_) {
    const Pages own = pages_of(use);
    Pages* last = protected_.empty() ? nullptr : &protected_.back();
    if (last != nullptr && last->protection == own.protection && own.begin >= last->begin &&
        own.begin <= last->end) {
      last->end = std::max(last->end, own.end);
    } else if (own.begin < own.end) {
      protected_.push_back(own);
    }
  }
  hull_begin_ = std::ranges::min(uses_, {}, &Use::begin).begin & -page_bytes();
  hull_end_ = std::ranges::max(uses_, {}, &Use::end).end + page_bytes();
  for (const Pages& pages : protected_) protect(pages.begin, pages.end, pages.protection);
}

std::string HostWatch::find_race(Address begin, Address end, bool is_write) const {
  const auto use = std::ranges::find_if(uses_, [&](const Use& each) {
    return (is_write || each.is_write) && begin < each.end && end > each.begin;
  });
  if (use == uses_.end()) return "";
  const bool is_pinned =
      memory_.range_of(host_pointer(use->begin))->kind == DeviceMemory::Kind::pinned;
  return fmt::format("host code {} {} memory that {} {}: a race, since the host has not waited",
                     use->is_write ? "touches" : "writes", is_pinned ? "pinned" : "managed",
                     use->work, use->is_write ? "writes" : "reads");
}

std::string HostWatch::race_of(Address begin, Address end, bool is_write) {
  const std::lock_guard lock(mutex_);
  return find_race(begin, end, is_write);
}

// A trap does not say whether it was a write. One that comes again on a readable page was.
std::optional<std::string> HostWatch::answer_trap(Address address) {
  const auto range = memory_.range_of(host_pointer(address));
  if (!range || range->kind == DeviceMemory::Kind::device) return std::nullopt;
  const std::lock_guard lock(mutex_);
  const Address page = address & -page_bytes();
  const bool is_write = uses_.empty() || std::exchange(traps_[page].is_readable, true);
  if (!protect(page, page + page_bytes(), is_write ? kOpen : PROT_READ)) return std::nullopt;
  return find_race(address, address + 1, is_write);
}

void HostWatch::close_page(Address address) {
  const std::lock_guard lock(mutex_);
  const Address page = address & -page_bytes();
  if (++traps_[page].count > kMostTrapsOfPage) return;
  traps_[page].is_readable = false;
  for (const Pages& pages : protected_) {
    if (page >= pages.begin && page < pages.end)
      protect(page, page + page_bytes(), pages.protection);
  }
}

}  // namespace kernvet::cuda::ptx
