#include "emulator/runtime/stand_in/control.h"

#include <cstdlib>
#include <span>

#include "emulator/runtime/environment.h"
#include "emulator/runtime/stand_in/cubin.h"
#include "emulator/runtime/stand_in/device.h"
#include "emulator/runtime/stand_in/host_guard.h"
#include "support/gpu_ledger.h"

namespace kernvet::cuda::ptx {

extern "C" const char* cudaGetErrorString(Error error);

Device& device() {
  // It is never destroyed, since programs free memory while they exit.
  static Device* const only = [] {
    const char *gpu = std::getenv(kGpuVariable), *seed = std::getenv(kSeedVariable);
    start_host_guard();
    return new Device{gpu_named(gpu != nullptr ? gpu : "sm_80"),
                      seed != nullptr ? std::strtoull(seed, nullptr, 10) : 1};
  }();
  return *only;
}

bool Device::skips(double bytes) {
  if (!skims || bytes <= kMostTouchedWhileSkimming) return false;
  kernvet_skip();
  return true;
}

}  // namespace kernvet::cuda::ptx

using kernvet::cuda::ptx::device;

bool kernvet_choose(const char* gpu, std::uint64_t seed, bool prints) try {
  device().gpu = kernvet::cuda::gpu_named(gpu);
  device().seed = seed;
  device().prints = prints;
  return true;
} catch (const kernvet::InvalidInput&) {
  return false;
}

void kernvet_start_afresh() {
  kernvet::cuda::ptx::forget_last_error();
  device().streams.finish_all();
  kernvet::cuda::ptx::start_host_guard();
}

void kernvet_lend(const char* name, std::uint64_t begin, std::int64_t bytes) {
  device().memory.lend({name, begin, bytes}, kernvet::cuda::ptx::DeviceMemory::Kind::device);
}

void kernvet_take_back(std::uint64_t begin) {
  kernvet::cuda::ptx::guarded([&] { device().memory.take_back(begin); });
  device().streams.forget(begin);
}

std::uint64_t kernvet_device_address(std::uint64_t address) {
  return address | kernvet::cuda::ptx::kDeviceBit;
}
std::uint64_t kernvet_host_address(std::uint64_t address) {
  return address & ~kernvet::cuda::ptx::kDeviceBit;
}

const char* kernvet_submit(void* stream, const char* name, const KernvetSpan* spans,
                           std::size_t count) {
  namespace ptx = kernvet::cuda::ptx;
  std::vector<ptx::Footprint::Span> all;
  for (const KernvetSpan& each : std::span(spans, count))
    all.push_back({each.begin, each.end,
                   each.is_written ? ptx::Footprint::Use::write : ptx::Footprint::Use::read});
  const ptx::Error error = ptx::guarded(
      [&] { device().streams.submit(static_cast<ptx::Stream>(stream), name, std::move(all)); });
  return error == ptx::Error::none ? nullptr : cudaGetErrorString(error);
}

void kernvet_work(bool begins) {
  kernvet::cuda::ptx::HostWatch& watch = device().streams.host_watch;
  begins ? watch.lock() : watch.unlock();
}

void kernvet_memory_use(std::int64_t* now, std::int64_t* peak, bool resets_peak) {
  *now = kernvet::cuda::ptx::kDeviceBytes - device().memory.free_bytes();
  *peak = device().memory.peak_bytes(resets_peak);
}

void kernvet_skim(bool skims, const std::uint64_t* inputs, int count) {
  kernvet::cuda::ptx::guarded([] { device().wraps.end_case(); });
  device().skims = skims;
  device().has_skipped = false;
  device().inputs.assign(inputs, inputs + count);
}

void kernvet_skip() {
  if (!device().has_skipped.exchange(true))
    kernvet::write_to_ledgers(kernvet::kLaunchEntry,
                              kernvet::kUnfinishedBlocks + std::string(" 1"));
}

bool kernvet_has_skipped() { return device().has_skipped; }

void kernvet_remember_ptx(const char* cubin, const char* ptx) {
  using namespace kernvet::cuda::ptx;
  if (is_cubin(cubin)) guarded([&] { remember_ptx_of(cubin, ptx); });
}

void kernvet_lack(const char* what) { kernvet::cuda::ptx::lack(what); }

void kernvet_record(const char* kind, const char* text) { kernvet::write_to_ledgers(kind, text); }

void kernvet_watch(int (*is_interrupted)()) {
  device().is_interrupted = is_interrupted;
  device().watched_thread = std::this_thread::get_id();
}
