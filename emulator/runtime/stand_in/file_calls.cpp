// The C library's calls that move data between memory and a file. The system would refuse a page
// that the host's watch protects, so these tell the watch what they touch, and pause it.
#include <dlfcn.h>
#include <sys/types.h>

#include "emulator/runtime/stand_in/host_guard.h"

namespace {

using kernvet::cuda::ptx::FileAccess;

template <class Result, class... Arguments>
Result call_next(void* next, const FileAccess& /*access*/, Arguments... arguments) {
  return reinterpret_cast<Result (*)(Arguments...)>(next)(arguments...);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#define KERNVET_WATCH(Result, name, is_write, bytes, parameters, ...)               \
  extern "C" Result watched_##name parameters asm(#name);                           \
  Result watched_##name parameters {                                                \
    static void* const next = dlsym(RTLD_NEXT, #name);                              \
    return call_next<Result>(next, FileAccess(data, bytes, is_write), __VA_ARGS__); \
  }
// NOLINTEND(bugprone-macro-parentheses)

KERNVET_WATCH(ssize_t, read, true, n, (int file, void* data, size_t n), file, data, n)
KERNVET_WATCH(ssize_t, write, false, n, (int file, void* data, size_t n), file, data, n)
KERNVET_WATCH(ssize_t, pread, true, n, (int file, void* data, size_t n, off_t at), file, data, n,
              at)
KERNVET_WATCH(ssize_t, pread64, true, n, (int file, void* data, size_t n, off_t at), file, data, n,
              at)
KERNVET_WATCH(ssize_t, pwrite, false, n, (int file, void* data, size_t n, off_t at), file, data, n,
              at)
KERNVET_WATCH(ssize_t, pwrite64, false, n, (int file, void* data, size_t n, off_t at), file, data,
              n, at)
KERNVET_WATCH(size_t, fread, true, size* n, (void* data, size_t size, size_t n, void* file), data,
              size, n, file)
KERNVET_WATCH(size_t, fwrite, false, size* n, (void* data, size_t size, size_t n, void* file), data,
              size, n, file)
