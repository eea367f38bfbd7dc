// A program that is built with --default-stream per-thread calls NAME_ptsz or NAME_ptds for NAME.
// Those do the same, but the stream 0 is the calling thread's own. This file is compiled apart,
// since it declares each NAME without its type.
#include <utility>

#include "emulator/runtime/stand_in/streams.h"
#include "lists/per_thread_calls.h"

namespace kernvet::cuda::ptx {
namespace {

// No call takes more than these 12 words, and none takes a floating-point number. Copying words
// that the caller did not pass does no harm.
struct ArgumentsOnStack {
  Wide words[6];
};

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-reserved-identifier)
#define KERNVET_FORWARDS(per_thread, usual)                                   \
  extern "C" int usual(Wide, Wide, Wide, Wide, Wide, Wide, ArgumentsOnStack); \
  extern "C" int per_thread(Wide a, Wide b, Wide c, Wide d, Wide e, Wide f,   \
                            ArgumentsOnStack rest) {                          \
    const bool before = std::exchange(is_default_per_thread, true);           \
    const int error = usual(a, b, c, d, e, f, rest);                          \
    is_default_per_thread = before;                                           \
    return error;                                                             \
  }
KERNVET_PER_THREAD_CALLS(KERNVET_FORWARDS)
// NOLINTEND(bugprone-macro-parentheses, bugprone-reserved-identifier)

}  // namespace kernvet::cuda::ptx
