// Streams and events. All work has ended when its call returns, so there is nothing to wait for.
#include <chrono>

#include "emulator/runtime/stand_in/device.h"
#include "support/clock.h"
#include "support/gpu_ledger.h"

namespace kernvet::cuda::ptx {
namespace {

struct StreamState {
  unsigned flags;
  int priority;
};

struct EventState {
  std::optional<Clock::time_point> recorded;
};

// The handles 0, 1 and 2 are default streams.
StreamState state_of(const StreamState* stream) {
  return reinterpret_cast<Address>(stream) <= 2 ? StreamState{} : *stream;
}

}  // namespace

// Defines a call that has nothing to do, for the driver and for the runtime.
#define KERNVET_SUCCEEDS(name)             \
  Error cu##name() { return Error::none; } \
  Error cuda##name() { return Error::none; }

// Gives a call of the driver's a second name, where the runtime's call takes the same arguments.
#define KERNVET_ALSO(name, original) decltype(original) name __attribute__((alias(#original)))

extern "C" {

Error cuStreamCreateWithPriority(StreamState** to, unsigned flags, int priority) {
  return give(to, new StreamState{flags, priority});
}
Error cuStreamCreate(StreamState** to, unsigned flags) {
  return cuStreamCreateWithPriority(to, flags, 0);
}
Error cudaStreamCreate(StreamState** to) { return cuStreamCreate(to, 0); }
// A stream is only a few bytes, and keeping it makes a late use harmless.
Error cuStreamDestroy_v2(StreamState*) { return Error::none; }
Error cuStreamGetFlags(StreamState* stream, unsigned* to) {
  return give(to, state_of(stream).flags);
}
Error cuStreamGetPriority(StreamState* stream, int* to) {
  return give(to, state_of(stream).priority);
}
Error cuStreamGetId(StreamState* stream, Address* to) {
  return give(to, reinterpret_cast<Address>(stream));
}
Error cuStreamGetCtx(StreamState*, void** to) { return give(to, &device()); }
Error cuStreamGetDevice(StreamState*, int* to) { return give(to, 0); }
Error cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  give(least, 0);
  give(greatest, -5);
  return Error::none;
}
KERNVET_ALSO(cudaStreamCreateWithPriority, cuStreamCreateWithPriority);
KERNVET_ALSO(cudaStreamCreateWithFlags, cuStreamCreate);
KERNVET_ALSO(cudaStreamDestroy, cuStreamDestroy_v2);
KERNVET_ALSO(cudaStreamGetFlags, cuStreamGetFlags);
KERNVET_ALSO(cudaStreamGetPriority, cuStreamGetPriority);
KERNVET_ALSO(cudaStreamGetId, cuStreamGetId);
KERNVET_ALSO(cudaStreamGetDevice, cuStreamGetDevice);
KERNVET_ALSO(cudaDeviceGetStreamPriorityRange, cuCtxGetStreamPriorityRange);
KERNVET_SUCCEEDS(StreamSynchronize)
KERNVET_SUCCEEDS(StreamQuery)
KERNVET_SUCCEEDS(StreamWaitEvent)
KERNVET_SUCCEEDS(StreamSetAttribute)

// The emulator lacks graphs, so no stream is ever capturing.
Error cuStreamIsCapturing(StreamState*, int* status) { return give(status, 0); }
KERNVET_ALSO(cudaStreamIsCapturing, cuStreamIsCapturing);
KERNVET_ALSO(cuStreamGetCaptureInfo_v2, cuStreamIsCapturing);
KERNVET_ALSO(cuStreamGetCaptureInfo_v3, cuStreamIsCapturing);
KERNVET_ALSO(cudaStreamGetCaptureInfo, cuStreamIsCapturing);
KERNVET_ALSO(cudaStreamGetCaptureInfo_v2, cuStreamIsCapturing);
KERNVET_ALSO(cudaStreamGetCaptureInfo_v3, cuStreamIsCapturing);
KERNVET_SUCCEEDS(ThreadExchangeStreamCaptureMode)

Error cuLaunchHostFunc(StreamState*, void (*function)(void*), void* data) {
  function(data);
  return Error::none;
}
Error cuStreamAddCallback(StreamState* stream, void (*function)(StreamState*, Error, void*),
                          void* data) {
  function(stream, Error::none, data);
  return Error::none;
}
KERNVET_ALSO(cudaLaunchHostFunc, cuLaunchHostFunc);
KERNVET_ALSO(cudaStreamAddCallback, cuStreamAddCallback);

Error cuEventCreate(EventState** to) { return give(to, new EventState); }
Error cuEventDestroy_v2(EventState* event) {
  delete event;
  return Error::none;
}
Error cuEventRecord(EventState* event) {
  return event == nullptr ? Error::invalid_handle : give(&event->recorded, Clock::now());
}
Error cuEventElapsedTime(float* milliseconds, EventState* start, EventState* end) {
  if (start == nullptr || end == nullptr || !start->recorded || !end->recorded)
    return Error::invalid_handle;
  write_to_ledgers(kTimingEntry,
                   "it timed work on the GPU, and an emulated GPU's times mean nothing");
  return give(milliseconds, 1000 * Seconds(*end->recorded - *start->recorded).count());
}
KERNVET_ALSO(cudaEventCreate, cuEventCreate);
KERNVET_ALSO(cudaEventCreateWithFlags, cuEventCreate);
KERNVET_ALSO(cudaEventDestroy, cuEventDestroy_v2);
KERNVET_ALSO(cuEventRecordWithFlags, cuEventRecord);
KERNVET_ALSO(cudaEventRecord, cuEventRecord);
KERNVET_ALSO(cudaEventRecordWithFlags, cuEventRecord);
KERNVET_ALSO(cuEventElapsedTime_v2, cuEventElapsedTime);
KERNVET_ALSO(cudaEventElapsedTime, cuEventElapsedTime);
KERNVET_ALSO(cudaEventElapsedTime_v2, cuEventElapsedTime);
KERNVET_SUCCEEDS(EventSynchronize)
KERNVET_SUCCEEDS(EventQuery)

KERNVET_SUCCEEDS(ProfilerStart)
KERNVET_SUCCEEDS(ProfilerStop)

}  // extern "C"

}  // namespace kernvet::cuda::ptx
