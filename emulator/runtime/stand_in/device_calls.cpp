// The calls that find, describe and choose the device. It has one context, which is always current.
#include <dlfcn.h>

#include <algorithm>
#include <cstring>

#include "emulator/runtime/stand_in/device.h"

namespace kernvet::cuda::ptx {
namespace {

constexpr char kUuid[] = "kernvet emulated";  // 16 bytes

// `attribute` is its number in CUdevice_attribute and cudaDeviceAttr. The offsets are its place in
// the cudaDeviceProp of CUDA 12 and of CUDA 13, where 0 is none.
struct Property {
  int attribute, offset_in_12, offset_in_13;
  Index value;
  int bytes = 4;
};

std::vector<Property> properties() {
  const Gpu& gpu = device().gpu;
  return {
      {0, 288, 288, kDeviceBytes, 8},                    // totalGlobalMem
      {1, 320, 320, kMostThreads},                       // maxThreadsPerBlock
      {2, 324, 324, kMostThreads},                       // maxThreadsDim[0]
      {3, 328, 328, kMostThreads},                       // maxThreadsDim[1]
      {4, 332, 332, 64},                                 // maxThreadsDim[2]
      {5, 336, 336, 0x7FFFFFFF},                         // maxGridSize[0]
      {6, 340, 340, 65535},                              // maxGridSize[1]
      {7, 344, 344, 65535},                              // maxGridSize[2]
      {8, 296, 296, kSharedWithoutOptIn, 8},             // sharedMemPerBlock
      {9, 352, 352, 64 << 10, 8},                        // totalConstMem
      {10, 308, 308, kWarp},                             // warpSize
      {11, 312, 312, 0x7FFFFFFF, 8},                     // memPitch
      {12, 304, 304, 65536},                             // regsPerBlock
      {13, 348, 0, 1'410'000},                           // clockRate, as on an A100
      {14, 368, 368, 512, 8},                            // textureAlignment
      {15, 384, 0, 1},                                   // deviceOverlap
      {16, 388, 384, gpu.multiprocessors},               // multiProcessorCount
      {19, 400, 392, 1},                                 // canMapHostMemory
      {31, 576, 560, 1},                                 // concurrentKernels
      {36, 608, 0, 1'215'000},                           // memoryClockRate, as on an A100
      {37, 612, 592, 5120},                              // memoryBusWidth, as on an A100
      {38, 616, 596, 40 << 20},                          // l2CacheSize, as on an A100
      {39, 624, 604, gpu.threads_per_multiprocessor()},  // maxThreadsPerMultiProcessor
      {40, 600, 584, 2},                                 // asyncEngineCount
      {41, 604, 588, 1},                                 // unifiedAddressing
      {75, 360, 360, gpu.arch / 10},                     // major
      {76, 364, 364, gpu.arch % 10},                     // minor
      {78, 628, 608, 1},                                 // streamPrioritiesSupported
      {81, 640, 624, gpu.shared_per_multiprocessor, 8},  // sharedMemPerMultiprocessor
      {82, 648, 632, 65536},                             // regsPerMultiprocessor
      {83, 652, 636, 1},                                 // managedMemory
      {89, 676, 656, 1},                                 // concurrentManagedAccess
      {95, 688, 668, 1},                                 // cooperativeLaunch
      {97, 696, 672, gpu.shared_per_block, 8},           // sharedMemPerBlockOptin
      {99, 728, 704, 1},                                 // hostRegisterSupported
      {106, 712, 688, gpu.blocks_per_multiprocessor()},  // maxBlocksPerMultiProcessor
      {111, 720, 696, kReservedShared, 8},               // reservedSharedMemPerBlock
      {115, 744, 720, 1},                                // memoryPoolsSupported
      {120, 772, 748, gpu.arch >= 90 ? 1 : 0},           // clusterLaunch
      {127, 0, 0, gpu.arch >= 90 ? 1 : 0},               // tensor maps
  };
}

Error describe_device(char* to, int ordinal, int bytes, int Property::*offset) {
  constexpr int kUuidOffset = 256;
  if (ordinal != 0) return remembered(Error::invalid_device);
  std::memset(to, 0, bytes);
  std::ranges::copy(device().name(), to);
  std::copy_n(kUuid, 16, to + kUuidOffset);
  for (const Property& each : properties()) {
    if (each.*offset > 0) std::memcpy(to + each.*offset, &each.value, each.bytes);
  }
  return Error::none;
}

// They are stored, and limit nothing: a thread's stack, printf's buffer, the heap, and so on.
std::array<std::size_t, 10> device_limits{1 << 10, 1 << 20, 8 << 20};

Error if_only_device(int ordinal) { return ordinal == 0 ? Error::none : Error::invalid_device; }

}  // namespace

extern "C" {

Error cuInit() { return Error::none; }
Error cuDriverGetVersion(int* to) { return give(to, kCudaVersion); }
Error cudaDriverGetVersion(int* to) { return give(to, kCudaVersion); }
Error cudaRuntimeGetVersion(int* to) {
  const bool is_cuda_12 = dlopen("libcudart.so.12", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  return give(to, is_cuda_12 ? 12090 : kCudaVersion);
}

Error cuDeviceGetCount(int* to) { return give(to, 1); }
Error cudaGetDeviceCount(int* to) { return give(to, 1); }
Error cuDeviceGet(int* to, int ordinal) {
  return ordinal == 0 ? give(to, 0) : Error::invalid_device;
}
Error cudaGetDevice(int* to) { return give(to, 0); }
Error cudaSetDevice(int ordinal) { return remembered(if_only_device(ordinal)); }
Error cudaInitDevice(int ordinal) { return cudaSetDevice(ordinal); }
Error cuDeviceCanAccessPeer(int* to) { return give(to, 0); }
Error cudaDeviceCanAccessPeer(int* to) { return give(to, 0); }

Error cudaGetDeviceProperties_v2(char* to, int ordinal) {
  return describe_device(to, ordinal, 1032, &Property::offset_in_12);
}
Error cudaGetDeviceProperties(char* to, int ordinal) {
  return describe_device(to, ordinal, 1008, &Property::offset_in_13);
}

// The attributes that the table leaves out are features that the device does not have.
Error cuDeviceGetAttribute(int* to, int attribute, int ordinal) {
  if (attribute <= 0) return Error::invalid_value;
  if (ordinal != 0) return Error::invalid_device;
  const std::vector<Property> all = properties();
  const auto found = std::ranges::find(all, attribute, &Property::attribute);
  return give(to, found != all.end() ? found->value : 0);
}
Error cudaDeviceGetAttribute(int* to, int attribute, int ordinal) {
  return remembered(cuDeviceGetAttribute(to, attribute, ordinal));
}
Error cuDeviceComputeCapability(int* major, int* minor, int) {
  give(major, device().gpu.arch / 10);
  return give(minor, device().gpu.arch % 10);
}
Error cuDeviceTotalMem_v2(std::size_t* to, int) { return give(to, kDeviceBytes); }
Error cuDeviceGetName(char* to, int room, int) {
  std::snprintf(to, room, "%s", device().name().c_str());
  return Error::none;
}
Error cuDeviceGetUuid_v2(char* to, int) {
  std::copy_n(kUuid, 16, to);
  return Error::none;
}
Error cuDeviceGetUuid(char* to, int ordinal) { return cuDeviceGetUuid_v2(to, ordinal); }
Error cuDeviceGetPCIBusId(char* to, int room, int) {
  std::snprintf(to, room, "0000:00:00.0");
  return Error::none;
}
Error cudaDeviceGetPCIBusId(char* to, int room, int) { return cuDeviceGetPCIBusId(to, room, 0); }

Error cuCtxGetLimit(std::size_t* to, unsigned limit) {
  return limit < device_limits.size() ? give(to, device_limits[limit]) : Error::invalid_value;
}
Error cuCtxSetLimit(unsigned limit, std::size_t value) {
  return limit < device_limits.size() ? give(&device_limits[limit], value) : Error::invalid_value;
}
Error cudaDeviceGetLimit(std::size_t* to, unsigned limit) { return cuCtxGetLimit(to, limit); }
Error cudaDeviceSetLimit(unsigned limit, std::size_t value) { return cuCtxSetLimit(limit, value); }

Error cuCtxGetCurrent(void** to) { return give(to, &device()); }
Error cuDevicePrimaryCtxRetain(void** to, int ordinal) {
  return ordinal == 0 ? cuCtxGetCurrent(to) : Error::invalid_device;
}
Error cuDevicePrimaryCtxGetState(int ordinal, unsigned* flags, int* is_active) {
  give(flags, 0);
  give(is_active, 1);
  return if_only_device(ordinal);
}
Error cuCtxCreate_v2(void** to) { return cuCtxGetCurrent(to); }
Error cuCtxCreate_v3(void** to) { return cuCtxGetCurrent(to); }
Error cuCtxCreate_v4(void** to) { return cuCtxGetCurrent(to); }
Error cuCtxPopCurrent_v2(void** to) { return to == nullptr ? Error::none : cuCtxGetCurrent(to); }
Error cuCtxGetDevice(int* to) { return give(to, 0); }
Error cuCtxGetDevice_v2(int* to) { return give(to, 0); }
Error cuCtxGetApiVersion(void*, unsigned* to) { return give(to, 3020); }
Error cuCtxGetId(void*, std::uint64_t* to) { return give(to, 1); }
Error cudaGetDeviceFlags(unsigned* to) { return give(to, 0); }

// The driver has no log here.
Error cuLogsRegisterCallback(void*, void*, void** to) {
  return to ? cuCtxGetCurrent(to) : Error::none;
}
Error cuLogsUnregisterCallback() { return Error::none; }

Error cuCtxSetCurrent() { return Error::none; }
Error cuCtxPushCurrent_v2() { return Error::none; }
Error cuCtxDestroy_v2() { return Error::none; }
Error cuDevicePrimaryCtxRelease_v2() { return Error::none; }
Error cuDevicePrimaryCtxSetFlags_v2() { return Error::none; }
Error cudaDeviceSetCacheConfig() { return Error::none; }
Error cudaSetDeviceFlags() { return Error::none; }

}  // extern "C"

}  // namespace kernvet::cuda::ptx
