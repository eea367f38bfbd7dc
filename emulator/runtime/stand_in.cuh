// The common calls of the CUDA runtime, and those that nvcc's launch code makes, on the emulator.
// kernvet builds this beside a .cu plug-in. Everything has ended when its call returns, so streams
// and events do nothing.
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include "emulator/runtime/host.h"

kernvet_host kernvet_host_of_stand_in;

namespace {

const kernvet_host& host = kernvet_host_of_stand_in;

struct Registered {
  const char* name;
  int opted_in = -1;
};
struct Configuration {
  dim3 blocks, threads;
  size_t shared_bytes;
  void* stream;
};

std::map<const void*, Registered> registered;  // kernels and variables, by their host's address
thread_local std::vector<Configuration> configurations;
thread_local cudaError_t last_error = cudaSuccess;

cudaError_t failed(cudaError_t error) { return last_error = error; }

template <class T, class Value>
cudaError_t give(T* to, Value value) {
  *to = (T)value;
  return cudaSuccess;
}

cudaError_t allocate(void** to, size_t bytes, const char* name) {
  *to = host.allocate(bytes, name);
  return *to != nullptr ? cudaSuccess : failed(cudaErrorMemoryAllocation);
}

char* address_of(const void* symbol) {
  return registered.count(symbol) > 0 ? (char*)host.variable(registered[symbol].name) : nullptr;
}

}  // namespace

extern "C" {

void** __cudaRegisterFatBinary(void*) { return (void**)&registered; }
void __cudaRegisterFatBinaryEnd(void**) {}
char __cudaInitModule(void**) { return 1; }
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterFunction(void**, const char* stub, char*, const char* name, int, uint3*, uint3*,
                            dim3*, dim3*, int*) {
  registered[stub] = {name};
}
void __cudaRegisterVar(void**, char* shadow, char*, const char* name, int, size_t, int, int) {
  registered[shadow] = {name};
}
unsigned __cudaPushCallConfiguration(dim3 blocks, dim3 threads, size_t shared_bytes, void* stream) {
  configurations.push_back({blocks, threads, shared_bytes, stream});
  return 0;
}
cudaError_t __cudaPopCallConfiguration(dim3* blocks, dim3* threads, size_t* shared_bytes,
                                       void** stream) {
  const Configuration last = configurations.back();
  configurations.pop_back();
  *blocks = last.blocks;
  *threads = last.threads;
  *shared_bytes = last.shared_bytes;
  return give(stream, last.stream);
}

// An empty launch does nothing but set the last error, as on a GPU.
cudaError_t cudaLaunchKernel(const void* stub, dim3 blocks, dim3 threads, void** arguments,
                             size_t shared_bytes, cudaStream_t) {
  if (registered.count(stub) == 0) return failed(cudaErrorInvalidDeviceFunction);
  const unsigned grid[] = {blocks.x, blocks.y, blocks.z},
                 block[] = {threads.x, threads.y, threads.z};
  if (std::count(grid, grid + 3, 0U) + std::count(block, block + 3, 0U) > 0)
    return failed(cudaErrorInvalidConfiguration);
  host.launch(registered[stub].name, grid, block, shared_bytes, registered[stub].opted_in,
              arguments);
  return cudaSuccess;
}
cudaError_t __cudaGetKernel(const void** kernel, const void* stub) { return give(kernel, stub); }
cudaError_t __cudaLaunchKernel(const void* stub, dim3 blocks, dim3 threads, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(stub, blocks, threads, arguments, shared_bytes, stream);
}
cudaError_t cudaLaunchCooperativeKernel(const void* stub, dim3 blocks, dim3 threads,
                                        void** arguments, size_t shared_bytes,
                                        cudaStream_t stream) {
  return cudaLaunchKernel(stub, blocks, threads, arguments, shared_bytes, stream);
}
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* how, const void* stub, void** arguments) {
  for (unsigned i = 0; i < how->numAttrs; ++i) {
    const auto& cluster = how->attrs[i].val.clusterDim;
    if (how->attrs[i].id == cudaLaunchAttributeClusterDimension &&
        cluster.x * cluster.y * cluster.z > 1)
      host.lack("clusters");
  }
  return cudaLaunchKernel(stub, how->gridDim, how->blockDim, arguments, how->dynamicSmemBytes,
                          how->stream);
}

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  if (registered.count(stub) == 0) return failed(cudaErrorInvalidDeviceFunction);
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  if (value < 0 ||
      value + host.static_shared_bytes(registered[stub].name) > (size_t)host.shared_per_block)
    return failed(cudaErrorInvalidValue);
  return give(&registered[stub].opted_in, value);
}
cudaError_t cudaFuncSetCacheConfig(const void*, cudaFuncCache) { return cudaSuccess; }
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* stub) {
  if (registered.count(stub) == 0) return failed(cudaErrorInvalidDeviceFunction);
  *attributes = {};
  attributes->sharedSizeBytes = host.static_shared_bytes(registered[stub].name);
  attributes->maxThreadsPerBlock = 1024;
  attributes->ptxVersion = attributes->binaryVersion = host.arch;
  return cudaSuccess;
}
// This ignores the limit on registers, since PTX does not say how many a kernel needs.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* stub,
                                                          int threads, size_t shared_bytes) {
  if (registered.count(stub) == 0 || threads < 1) return failed(cudaErrorInvalidValue);
  const size_t shared = host.static_shared_bytes(registered[stub].name) + shared_bytes + 1024;
  return give(blocks, std::min({32, 2048 / threads, int(host.shared_per_multiprocessor / shared)}));
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* stub,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, stub, threads, shared_bytes);
}

cudaError_t cudaMalloc(void** to, size_t bytes) { return allocate(to, bytes, "an allocation"); }
cudaError_t cudaMallocAsync(void** to, size_t bytes, cudaStream_t) { return cudaMalloc(to, bytes); }
cudaError_t cudaMallocManaged(void** to, size_t bytes, unsigned) { return cudaMalloc(to, bytes); }
cudaError_t cudaMallocHost(void** to, size_t bytes) { return allocate(to, bytes, "pinned memory"); }
cudaError_t cudaHostAlloc(void** to, size_t bytes, unsigned) { return cudaMallocHost(to, bytes); }
cudaError_t cudaFree(void* memory) {
  return memory == nullptr || host.release(memory) ? cudaSuccess : failed(cudaErrorInvalidValue);
}
cudaError_t cudaFreeAsync(void* memory, cudaStream_t) { return cudaFree(memory); }
cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return give(free, *total = size_t{16} << 30);
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  if (host.check_range(to, bytes, "cudaMemset") && bytes > 0) std::memset(to, value, bytes);
  return cudaSuccess;
}
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t) {
  return cudaMemset(to, value, bytes);
}
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  const bool within = kind == cudaMemcpyDeviceToDevice;
  if ((!(within || kind == cudaMemcpyHostToDevice) || host.check_range(to, bytes, "cudaMemcpy")) &&
      (!(within || kind == cudaMemcpyDeviceToHost) ||
       host.check_range(from, bytes, "cudaMemcpy")) &&
      bytes > 0)
    std::memmove(to, from, bytes);
  return cudaSuccess;
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t) {
  return cudaMemcpy(to, from, bytes, kind);
}
cudaError_t cudaGetSymbolAddress(void** to, const void* symbol) {
  return address_of(symbol) != nullptr ? give(to, address_of(symbol))
                                       : failed(cudaErrorInvalidSymbol);
}
cudaError_t cudaMemcpyToSymbol(const void* symbol, const void* from, size_t bytes, size_t offset,
                               cudaMemcpyKind) {
  if (address_of(symbol) == nullptr) return failed(cudaErrorInvalidSymbol);
  return cudaMemcpy(address_of(symbol) + offset, from, bytes, cudaMemcpyHostToDevice);
}
cudaError_t cudaMemcpyFromSymbol(void* to, const void* symbol, size_t bytes, size_t offset,
                                 cudaMemcpyKind) {
  if (address_of(symbol) == nullptr) return failed(cudaErrorInvalidSymbol);
  return cudaMemcpy(to, address_of(symbol) + offset, bytes, cudaMemcpyDeviceToHost);
}
cudaError_t cudaMemcpyToSymbolAsync(const void* symbol, const void* from, size_t bytes,
                                    size_t offset, cudaMemcpyKind kind, cudaStream_t) {
  return cudaMemcpyToSymbol(symbol, from, bytes, offset, kind);
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorName(cudaError_t error) {
  thread_local char text[32];
  std::snprintf(text, sizeof text, "CUDA error %d", error);
  return error == cudaSuccess ? "no error" : text;
}
const char* cudaGetErrorString(cudaError_t error) { return cudaGetErrorName(error); }

cudaError_t cudaGetDeviceCount(int* count) { return give(count, 1); }
cudaError_t cudaGetDevice(int* device) { return give(device, 0); }
cudaError_t cudaSetDevice(int device) {
  return device == 0 ? cudaSuccess : failed(cudaErrorInvalidDevice);
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* device, int) {
  *device = {};
  std::snprintf(device->name, sizeof device->name, "emulated sm_%d", host.arch);
  device->major = host.arch / 10;
  device->minor = host.arch % 10;
  device->multiProcessorCount = host.multiprocessors;
  device->warpSize = 32;
  device->totalGlobalMem = size_t{16} << 30;
  device->regsPerBlock = device->regsPerMultiprocessor = 65536;
  device->sharedMemPerBlock = 48 << 10;
  device->sharedMemPerBlockOptin = host.shared_per_block;
  device->sharedMemPerMultiprocessor = host.shared_per_multiprocessor;
  device->maxThreadsPerBlock = device->maxThreadsDim[0] = device->maxThreadsDim[1] = 1024;
  device->maxThreadsDim[2] = 64;
  device->maxThreadsPerMultiProcessor = host.arch == 89 ? 1536 : 2048;
  device->maxGridSize[0] = 0x7FFFFFFF;
  device->maxGridSize[1] = device->maxGridSize[2] = 65535;
  return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  cudaDeviceProp all;
  cudaGetDeviceProperties(&all, 0);
  const std::map<cudaDeviceAttr, size_t> known = {
      {cudaDevAttrComputeCapabilityMajor, all.major},
      {cudaDevAttrComputeCapabilityMinor, all.minor},
      {cudaDevAttrMultiProcessorCount, all.multiProcessorCount},
      {cudaDevAttrWarpSize, all.warpSize},
      {cudaDevAttrMaxRegistersPerBlock, all.regsPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlock, all.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, all.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, all.sharedMemPerMultiprocessor},
      {cudaDevAttrMaxThreadsPerBlock, all.maxThreadsPerBlock},
      {cudaDevAttrMaxThreadsPerMultiProcessor, all.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxGridDimX, all.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, all.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, all.maxGridSize[2]}};
  if (known.count(attribute) > 0) return give(value, known.at(attribute));
  host.lack("a cudaDeviceAttr that the plug-in asks for");
  return give(value, 1);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* address, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
  return host.encode_tensor_map(map, type, rank, address, sizes, strides, box, steps, interleave,
                                swizzle, fill)
             ? CUDA_SUCCESS
             : CUDA_ERROR_INVALID_VALUE;
}
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* result) {
  const bool is_known = std::strcmp(name, "cuTensorMapEncodeTiled") == 0;
  if (!is_known) host.lack(name);
  if (result != nullptr)
    *result = is_known ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return give(function, is_known ? &cuTensorMapEncodeTiled : nullptr);
}
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* result) {
  return cudaGetDriverEntryPointByVersion(name, function, CUDART_VERSION, flags, result);
}
cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDART_VERSION); }

cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }
cudaError_t cudaStreamCreate(cudaStream_t* stream) { return give(stream, &registered); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return cudaStreamCreate(stream);
}
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }
cudaError_t cudaEventCreate(cudaEvent_t* event) { return give(event, &registered); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return cudaEventCreate(event);
}
cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) {
  return give(milliseconds, 0);
}

}  // extern "C"
