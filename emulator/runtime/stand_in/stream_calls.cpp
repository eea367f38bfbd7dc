// Streams and events. All work has ended when its call returns, so a wait only sets an order.
#include <chrono>

#include "emulator/runtime/stand_in/device.h"
#include "support/clock.h"
#include "support/gpu_ledger.h"

namespace kernvet::cuda::ptx {
namespace {

struct EventState {
  std::optional<Clock::time_point> recorded;
  Streams::Progress progress;
};

StreamSettings state_of(Stream stream) { return is_default(stream) ? StreamSettings() : *stream; }

}  // namespace

// Defines a call that has nothing to do, for the driver and for the runtime.
#define KERNVET_SUCCEEDS(name)             \
  Error cu##name() { return Error::none; } \
  Error cuda##name() { return Error::none; }

// Gives a call of the driver's a second name, where the runtime's call takes the same arguments.
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is a declarator
#define KERNVET_ALSO(name, original) decltype(original) name __attribute__((alias(#original)))

extern "C" {

Error cuStreamCreateWithPriority(Stream* to, unsigned flags, int priority) {
  return give(to, new StreamSettings{flags, priority});
}
Error cuStreamCreate(Stream* to, unsigned flags) {
  return cuStreamCreateWithPriority(to, flags, 0);
}
Error cudaStreamCreate(Stream* to) { return cuStreamCreate(to, 0); }
// A stream is only a few bytes, and keeping it lets a late use be noticed.
Error cuStreamDestroy_v2(StreamSettings* stream) {
  if (is_default(stream)) return Error::invalid_handle;
  stream->is_destroyed = true;
  return Error::none;
}
Error cuStreamGetFlags(Stream stream, unsigned* to) { return give(to, state_of(stream).flags); }
Error cuStreamGetPriority(Stream stream, int* to) { return give(to, state_of(stream).priority); }
Error cuStreamGetId(Stream stream, Address* to) {
  return give(to, reinterpret_cast<Address>(stream));
}
Error cuStreamGetCtx(Stream, void** to) { return give(to, &device()); }
Error cuStreamGetCtx_v2(Stream stream, void** to, void** green_context) {
  give(green_context, nullptr);
  return cuStreamGetCtx(stream, to);
}
Error cuStreamGetDevice(Stream, int* to) { return give(to, 0); }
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
KERNVET_SUCCEEDS(StreamSetAttribute)

Error cuStreamSynchronize(Stream stream) {
  device().streams.finish(device().streams.record(stream));
  return Error::none;
}
Error cuStreamWaitEvent(Stream stream, const EventState* event) {
  if (event == nullptr) return Error::invalid_handle;
  device().streams.make_wait(stream, event->progress);
  return Error::none;
}
Error cuCtxSynchronize() {
  device().streams.finish_all();
  return Error::none;
}
Error cuStreamQuery(Stream stream) {
  return device().streams.query(device().streams.record(stream)) ? Error::none : Error::not_ready;
}
KERNVET_ALSO(cudaStreamQuery, cuStreamQuery);
KERNVET_ALSO(cudaStreamSynchronize, cuStreamSynchronize);
KERNVET_ALSO(cudaStreamWaitEvent, cuStreamWaitEvent);
KERNVET_ALSO(cuCtxSynchronize_v2, cuCtxSynchronize);
KERNVET_ALSO(cudaDeviceSynchronize, cuCtxSynchronize);

Error cudaDeviceReset() {
  device().memory.release_all();
  return cuCtxSynchronize();
}

// The emulator lacks graphs, so no stream is ever capturing.
Error cuStreamIsCapturing(Stream, int* status) { return give(status, 0); }
KERNVET_ALSO(cudaStreamIsCapturing, cuStreamIsCapturing);
KERNVET_ALSO(cuStreamGetCaptureInfo_v2, cuStreamIsCapturing);
KERNVET_ALSO(cuStreamGetCaptureInfo_v3, cuStreamIsCapturing);
KERNVET_ALSO(cudaStreamGetCaptureInfo, cuStreamIsCapturing);
KERNVET_ALSO(cudaStreamGetCaptureInfo_v2, cuStreamIsCapturing);
KERNVET_ALSO(cudaStreamGetCaptureInfo_v3, cuStreamIsCapturing);
KERNVET_SUCCEEDS(ThreadExchangeStreamCaptureMode)

// The function may tell other code that the stream has come this far.
Error cuLaunchHostFunc(Stream stream, void (*function)(void*), void* data) {
  cuStreamSynchronize(stream);
  function(data);
  return Error::none;
}
Error cuStreamAddCallback(Stream stream, void (*function)(Stream, Error, void*), void* data) {
  cuStreamSynchronize(stream);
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
Error cuEventRecord(EventState* event, Stream stream) {
  if (event == nullptr) return Error::invalid_handle;
  return give(event, EventState{Clock::now(), device().streams.record(stream)});
}
Error cuEventSynchronize(const EventState* event) {
  if (event == nullptr) return Error::invalid_handle;
  device().streams.finish(event->progress);
  return Error::none;
}
Error cuEventQuery(const EventState* event) {
  if (event == nullptr) return Error::invalid_handle;
  return device().streams.query(event->progress) ? Error::none : Error::not_ready;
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
KERNVET_ALSO(cudaEventQuery, cuEventQuery);
KERNVET_ALSO(cudaEventSynchronize, cuEventSynchronize);

KERNVET_SUCCEEDS(ProfilerStart)
KERNVET_SUCCEEDS(ProfilerStop)

}  // extern "C"

}  // namespace kernvet::cuda::ptx
