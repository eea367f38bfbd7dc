#include "emulator/runtime/stand_in/calls.h"

#include <fmt/core.h>

#include <atomic>
#include <map>
#include <mutex>
#include <set>

#include "emulator/machine/fault.h"
#include "emulator/runtime/stand_in/device.h"
#include "support/gpu_ledger.h"

namespace kernvet::cuda::ptx {
namespace {

// CUDA keeps one for each thread. With only one, a test can clear what the test before it left.
std::atomic<Error> last_error = Error::none;

struct Explanations {
  std::mutex mutex;
  std::set<std::string> all;  // a caller may keep a text for ever
  std::map<Error, const char*> latest;
};

Explanations& explanations() {
  static Explanations kept;
  return kept;
}

// The text also becomes the error's string, so that the program's own message carries it.
Error stop(Error error, std::string_view kind, const std::string& text) {
  write_to_ledgers(kind, text);
  Explanations& known = explanations();
  const std::lock_guard lock(known.mutex);
  known.latest[error] = known.all.insert("kernvet: " + text).first->c_str();
  return error;
}

struct ErrorWords {
  Error error;
  const char *runtime_name, *driver_name, *meaning;
};

ErrorWords words_of(Error error) {
  using enum Error;
  static constexpr ErrorWords kWords[] = {
      {none, "cudaSuccess", "CUDA_SUCCESS", "no error"},
      {invalid_value, "cudaErrorInvalidValue", "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
      {out_of_memory, "cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
      {invalid_configuration, "cudaErrorInvalidConfiguration", "",
       "invalid configuration argument"},
      {invalid_pitch, "cudaErrorInvalidPitchValue", "", "invalid pitch argument"},
      {invalid_symbol, "cudaErrorInvalidSymbol", "", "invalid device symbol"},
      {invalid_function, "cudaErrorInvalidDeviceFunction", "", "invalid device function"},
      {invalid_device, "cudaErrorInvalidDevice", "CUDA_ERROR_INVALID_DEVICE",
       "invalid device ordinal"},
      {file_not_found, "cudaErrorFileNotFound", "CUDA_ERROR_FILE_NOT_FOUND", "file not found"},
      {invalid_handle, "cudaErrorInvalidResourceHandle", "CUDA_ERROR_INVALID_HANDLE",
       "invalid resource handle"},
      {not_found, "cudaErrorSymbolNotFound", "CUDA_ERROR_NOT_FOUND", "named symbol not found"},
      {not_ready, "cudaErrorNotReady", "CUDA_ERROR_NOT_READY", "device not ready"},
      {illegal_address, "cudaErrorIllegalAddress", "CUDA_ERROR_ILLEGAL_ADDRESS",
       "an illegal memory access was encountered"},
      {launch_failed, "cudaErrorLaunchFailure", "CUDA_ERROR_LAUNCH_FAILED",
       "unspecified launch failure"},
      {not_supported, "cudaErrorNotSupported", "CUDA_ERROR_NOT_SUPPORTED",
       "operation not supported"}};
  for (const ErrorWords& words : kWords) {
    if (words.error == error) return words;
  }
  return {error, "cudaErrorUnknown", "CUDA_ERROR_UNKNOWN", "unknown error"};
}

}  // namespace

Error guarded(const std::function<void()>& body) try {
  const std::lock_guard pause(device().streams.host_watch);
  body();
  return Error::none;
} catch (const Error error) {
  return error;
} catch (const Fault& fault) {
  return stop(fault.kind == Fault::Kind::memory ? Error::illegal_address : Error::launch_failed,
              kFindingEntries[static_cast<int>(fault.kind)], fault.what());
} catch (const Lacking& lacking) {
  return stop(Error::not_supported, kGapEntry, lacking.what());
} catch (const std::exception& error) {
  return stop(Error::not_supported, kGapEntry,
              fmt::format("the emulator gave up: {}", error.what()));
}

Error remembered(Error error) {
  if (error != Error::none) last_error = error;
  return error;
}

void forget_last_error() { last_error = Error::none; }

Error lack(const std::string& what) {
  return stop(Error::not_supported, kGapEntry, "the emulator lacks " + what);
}

extern "C" {

// A program may launch kernels while it exits, so this library's static objects are never
// destroyed. The C library's function of this name, which only this library's calls bypass, would
// arrange that. NOLINTNEXTLINE(bugprone-reserved-identifier)
int __cxa_atexit(void (*)(void*), void*, void*) noexcept { return 0; }

Error cudaGetLastError() { return last_error.exchange(Error::none); }
Error cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorName(Error error) { return words_of(error).runtime_name; }
Error cuGetErrorName(Error error, const char** name) {
  return give(name, words_of(error).driver_name);
}

const char* cudaGetErrorString(Error error) {
  Explanations& known = explanations();
  const std::lock_guard lock(known.mutex);
  return known.latest.contains(error) ? known.latest[error] : words_of(error).meaning;
}
Error cuGetErrorString(Error error, const char** text) {
  return give(text, cudaGetErrorString(error));
}

}  // extern "C"

}  // namespace kernvet::cuda::ptx
