// The calls by which kernvet's own code steers the stand-in, through dlsym or Python's ctypes.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {

// `gpu` is such as "sm_80". Returns false if there is none of that name. `prints` says whether a
// kernel's printf reaches stdout.
bool kernvet_choose(const char* gpu, std::uint64_t seed, bool prints);

// Waits for every stream and clears the runtime's last error, so that a call or a test gets nothing
// from the one before it.
void kernvet_start_afresh();

// Makes memory of the host's device memory, until it is taken back. Findings call it by `name`.
// Kernels reach it from `begin`, which may be the host's address or the device's.
void kernvet_lend(const char* name, std::uint64_t begin, std::int64_t bytes);
void kernvet_take_back(std::uint64_t begin);

// These turn either address of some memory into the one that the device or the host uses.
std::uint64_t kernvet_device_address(std::uint64_t address);
std::uint64_t kernvet_host_address(std::uint64_t address);

struct KernvetSpan {
  std::uint64_t begin, end;
  bool is_written;
};
// Orders work that the caller does for the device. If it races, this returns the finding.
const char* kernvet_submit(void* stream, const char* name, const KernvetSpan* spans,
                           std::size_t count);

// Such work lies between two of these calls, so that it does not count as the host's.
void kernvet_work(bool begins);

// The bytes that are allocated now, and the most since the peak was last reset.
void kernvet_memory_use(std::int64_t* now, std::int64_t* peak, bool resets_peak);

// Starts or ends a hollow case, whose tensors may be too large to touch. In one, launches are
// skimmed, and large allocations, fills, copies and products are left undone. Once anything has
// been skipped, all memory is unknown but for the tensors at `inputs`. Its end may record a
// finding.
void kernvet_skim(bool skims, const std::uint64_t* inputs, int count);
void kernvet_skip();  // says that the caller has left some work undone
bool kernvet_has_skipped();

// Says what PTX a cubin was compiled from.
void kernvet_remember_ptx(const char* cubin, const char* ptx);

// Records that the emulator lacks something, such as "the op aten::fft".
void kernvet_lack(const char* what);

// Adds an entry to the ledgers; see support/gpu_ledger.h.
void kernvet_record(const char* kind, const char* text);

// A launch from the calling thread will ask this many times a second, and end if it is not 0.
void kernvet_watch(int (*is_interrupted)());

}  // extern "C"
