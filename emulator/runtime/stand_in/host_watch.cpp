#include "emulator/runtime/stand_in/host_watch.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "emulator/runtime/stand_in/host_guard.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr int kOpen = PROT_READ | PROT_WRITE;

Address page_bytes() { return sysconf(_SC_PAGESIZE); }

bool protect(Address begin, Address end, int protection) {
  return mprotect(host_pointer(begin), end - begin, protection) == 0;
}

}  // namespace

// A system call fails on a protected page, and cannot be tried again. So a long span spares the
// pages that it shares with its neighbours, and registered memory those that it shares with any.
HostWatch::Pages HostWatch::pages_of(const Use& use) const {
  const Address page = page_bytes();
  const DeviceMemory::Range range = *memory_.range_of(host_pointer(use.begin));
  const bool widens = !range.is_lent && use.end - use.begin < 2 * page;
  const bool is_last = !range.is_lent && use.end == range.begin + range.bytes;
  return {(use.begin + (widens ? 0 : page - 1)) & -page,
          (use.end + (widens || is_last ? page - 1 : 0)) & -page,
          use.is_write ? PROT_NONE : PROT_READ};
}

void HostWatch::lock() {
  const std::lock_guard lock(mutex_);
  ++pauses_;
  for (const Pages& pages : protected_) protect(pages.begin, pages.end, kOpen);
  protected_.clear();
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
  for (const Pages& pages : protected_) protect(pages.begin, pages.end, pages.protection);
}

const HostWatch::Use* HostWatch::use_at(Address address, bool is_write) const {
  const auto found = std::ranges::find_if(uses_, [&](const Use& use) {
    return use.is_write == is_write && address >= use.begin && address < use.end;
  });
  return found == uses_.end() ? nullptr : &*found;
}

// A trap does not say whether it was a write. One that comes again on a readable page was.
std::optional<std::string> HostWatch::answer_trap(Address address) {
  const auto range = memory_.range_of(host_pointer(address));
  if (!range || range->kind == DeviceMemory::Kind::device) return std::nullopt;
  const std::lock_guard lock(mutex_);
  const Address page = address & -page_bytes();
  const Use* written = use_at(address, true);
  const bool may_be_read = written == nullptr && traps_[page]++ == 0 && !uses_.empty();
  if (!protect(page, page + page_bytes(), may_be_read ? PROT_READ : kOpen)) return std::nullopt;
  const Use* use = written != nullptr || may_be_read ? written : use_at(address, false);
  if (use == nullptr) return "";
  return fmt::format("host code {} {} memory that {} {}: a race, since the host has not waited",
                     use->is_write ? "touches" : "writes",
                     range->kind == DeviceMemory::Kind::pinned ? "pinned" : "managed", use->work,
                     use->is_write ? "writes" : "reads");
}

}  // namespace kernvet::cuda::ptx
