#include "emulator/runtime/stand_in/host_guard.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <utility>

#include "emulator/runtime/stand_in/device.h"
#include "support/gpu_ledger.h"

namespace kernvet::cuda::ptx {
namespace {

struct HostGuard {
  std::mutex mutex;
  bool is_on = false;
  int openings = 0;
  Buffer case_memory;
  std::vector<Buffer> closed;
  struct sigaction usual {};
} host_guard;

void protect(const std::vector<Buffer>& buffers, int protection) {
  for (const Buffer& buffer : buffers)
    mprotect(reinterpret_cast<void*>(buffer.begin), buffer.bytes, protection);  // NOLINT(*-to-ptr)
}

void close_memory() {
  host_guard.closed = device().memory.device_allocations();
  host_guard.closed.push_back(host_guard.case_memory);
  protect(host_guard.closed, PROT_NONE);
}

void open_memory() { protect(std::exchange(host_guard.closed, {}), PROT_READ | PROT_WRITE); }

// "mine.cu:12", from the first of these frames that has line information.
std::string host_line_of(std::span<void* const> frames) {
  for (void* frame : frames) {
    Dl_info place;
    if (dladdr(frame, &place) == 0) continue;
    // The file's name goes through a variable, so that the shell takes it as it is.
    setenv("KERNVET_OBJECT", place.dli_fname, 1);
    const auto offset = static_cast<char*>(frame) - static_cast<char*>(place.dli_fbase);
    const std::string command = fmt::format("addr2line -e \"$KERNVET_OBJECT\" {:#x} 2>&-", offset);
    const std::unique_ptr<FILE, int (*)(FILE*)> output(popen(command.c_str(), "r"), pclose);
    char text[4096] = "";
    if (output && std::fgets(text, sizeof text, output.get()) != nullptr &&
        std::string_view(text).find(".cu") != std::string_view::npos)
      return "\n  at " + std::string(split(text, "(\n").at(0));
  }
  return "";
}

// The signal comes from an instruction of the plug-in's own, and not from outside, so the usual
// library is safe to call. Once the memory is open, that instruction runs again.
void on_bad_access(int, siginfo_t* signal, void*) {
  constexpr int kOwnFrames = 2, kMostFrames = 8;
  const auto address = reinterpret_cast<Address>(signal->si_addr);
  const bool is_guarded = std::ranges::any_of(host_guard.closed, [&](const Buffer& buffer) {
    return address - buffer.begin < static_cast<Address>(buffer.bytes);
  });
  stop_host_guard();
  if (!is_guarded) return;
  void* frames[kMostFrames];
  const int depth = std::max(backtrace(frames, kMostFrames), kOwnFrames);
  write_to_ledgers(
      kFindingEntries[static_cast<int>(Fault::Kind::memory)],
      "host code touches device memory, which crashes on a GPU; copy it with cudaMemcpy" +
          host_line_of({frames + kOwnFrames, frames + depth}));
}

}  // namespace

void start_host_guard(std::uint64_t begin, std::uint64_t end) {
  const std::lock_guard lock(host_guard.mutex);
  struct sigaction handler {};
  handler.sa_sigaction = on_bad_access;
  handler.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &handler, &host_guard.usual);
  host_guard.is_on = true;
  host_guard.case_memory = {"", begin, static_cast<Index>(end - begin)};
  close_memory();
}

void stop_host_guard() {
  const std::lock_guard lock(host_guard.mutex);
  if (!std::exchange(host_guard.is_on, false)) return;
  open_memory();
  sigaction(SIGSEGV, &host_guard.usual, nullptr);
}

OpenMemory::OpenMemory() {
  const std::lock_guard lock(host_guard.mutex);
  if (host_guard.openings++ == 0) open_memory();
}

OpenMemory::~OpenMemory() {
  const std::lock_guard lock(host_guard.mutex);
  if (--host_guard.openings == 0 && host_guard.is_on) close_memory();
}

}  // namespace kernvet::cuda::ptx
