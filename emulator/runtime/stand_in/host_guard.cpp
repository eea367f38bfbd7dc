#include "emulator/runtime/stand_in/host_guard.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <memory>
#include <span>
#include <utility>

#include "emulator/machine/address.h"
#include "emulator/machine/fault.h"
#include "emulator/ptx/kernel.h"
#include "emulator/runtime/stand_in/device.h"
#include "support/gpu_ledger.h"

namespace kernvet::cuda::ptx {
namespace {

std::atomic<bool> has_reported_access = false;
struct sigaction usual_actions[NSIG];

// "mine.cu:12", from the first of these frames that has line information; or else a function's
// name.
std::string host_place_of(std::span<void* const> frames) {
  std::string function;
  for (void* frame : frames) {
    Dl_info place;
    if (dladdr(frame, &place) == 0) continue;
    // The file's name goes through a variable, so that the shell takes it as it is.
    setenv("KERNVET_OBJECT", place.dli_fname, 1);
    const auto offset = static_cast<char*>(frame) - static_cast<char*>(place.dli_fbase);
    const std::string command = fmt::format("addr2line -e \"$KERNVET_OBJECT\" {:#x} 2>&-", offset);
    // NOLINTNEXTLINE(bugprone-command-processor)
    const std::unique_ptr<FILE, int (*)(FILE*)> output(popen(command.c_str(), "r"), pclose);
    char text[4096] = "";
    if (output && std::fgets(text, sizeof text, output.get()) != nullptr &&
        std::string_view(text).find(".cu:") != std::string_view::npos)
      return "\n  at " + std::string(split(text, "(\n").at(0));
    if (function.empty() && place.dli_sname != nullptr)
      function = "\n  in " + short_name(demangled(place.dli_sname));
  }
  return function;
}

bool has_device_bit(Address address) { return address / kDeviceBit == 1; }

auto& registers_of(void* context) {
#ifdef __x86_64__
  return static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
#else
  return static_cast<ucontext_t*>(context)->uc_mcontext.regs;
#endif
}

void take_signal(int number, void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction own {
  }, before{};
  own.sa_sigaction = handler;
  own.sa_flags = SA_SIGINFO;
  sigaction(number, &own, &before);
  if (before.sa_sigaction != handler) usual_actions[number] = before;
}

// Only the first is reported, since a loop would repeat it.
[[gnu::noinline]] void report_access(Fault::Kind kind, const std::string& text) {
  constexpr int kOwnFrames = 3, kMostFrames = 9;
  if (has_reported_access.exchange(true)) return;
  void* frames[kMostFrames];
  const int depth = std::max(backtrace(frames, kMostFrames), kOwnFrames);
  write_to_ledgers(kFindingEntries[static_cast<int>(kind)],
                   text + host_place_of({frames + kOwnFrames, frames + depth}));
}

#ifdef __x86_64__
// With this flag set, the CPU raises SIGTRAP after one instruction.
constexpr greg_t kSingleStep = 0x100;
thread_local Address stepped_over = 0;

void on_step(int number, siginfo_t* /*signal*/, void* context) {
  if (stepped_over == 0) {
    sigaction(number, &usual_actions[number], nullptr);
    raise(number);
    return;
  }
  registers_of(context)[REG_EFL] &= ~kSingleStep;
  device().streams.host_watch.close_page(std::exchange(stepped_over, 0));
}

// Lets an access to other bytes of a watched page go through, and then closes the page again.
void step_over(Address address, void* context) {
  take_signal(SIGTRAP, on_step);
  stepped_over = address;
  registers_of(context)[REG_EFL] |= kSingleStep;
}
#else
void step_over(Address /*address*/, void* /*context*/) {}
#endif

// The signal comes from an instruction of the program's own, and not from outside, so the usual
// library is safe to call. That instruction runs again when this returns.
void on_bad_access(int number, siginfo_t* signal, void* context) {
  const auto address = reinterpret_cast<Address>(signal->si_addr);
  if (number == SIGSEGV && signal->si_code == SEGV_ACCERR) {
    if (const auto race = device().streams.host_watch.answer_trap(address)) {
      race->empty() ? step_over(address, context) : report_access(Fault::Kind::race, *race);
      return;
    }
  }
  auto& registers = registers_of(context);
  // For an address that it cannot form, x86 does not say which one it was.
  const bool is_ours = signal->si_code == SI_KERNEL || has_device_bit(address);
  if (!is_ours || std::ranges::none_of(registers, has_device_bit)) {
    sigaction(number, &usual_actions[number], nullptr);
    if (signal->si_code <= 0) raise(number);  // it was sent, and would not come again
    return;
  }
  for (auto& each : registers) each &= has_device_bit(each) ? ~kDeviceBit : ~Address{0};
  report_access(
      Fault::Kind::memory,
      "host code touches device memory, which crashes on a GPU; copy it to the host first");
}

}  // namespace

FileAccess::FileAccess(const void* data, std::size_t bytes, bool is_write) {
  const auto begin = reinterpret_cast<Address>(data);
  if (!HostWatch::may_protect(begin, begin + bytes) || !device().memory.range_of(data)) return;
  HostWatch& watch = device().streams.host_watch;
  const std::string race = watch.race_of(begin, begin + bytes, is_write);
  watch.lock();
  is_pausing_ = true;
  if (!race.empty()) report_access(Fault::Kind::race, race);
}

FileAccess::~FileAccess() {
  if (!is_pausing_) return;
  const int error = errno;
  device().streams.host_watch.unlock();
  errno = error;
}

void catch_bad_accesses() {
  for (const int number : {SIGSEGV, SIGBUS}) take_signal(number, on_bad_access);
}

void start_host_guard() {
  has_reported_access = false;
  catch_bad_accesses();
}

}  // namespace kernvet::cuda::ptx
