// NVML, with which programs look for GPUs before they start CUDA. It describes the one device.
#include <cstdio>

#include "emulator/runtime/stand_in/device.h"

namespace kernvet::cuda::ptx {
namespace {

enum class NvmlStatus { success = 0, invalid_argument = 2, not_supported = 3 };

NvmlStatus status_of(Error error) {
  return error == Error::none ? NvmlStatus::success : NvmlStatus::invalid_argument;
}

NvmlStatus give_text(char* to, unsigned room, const std::string& text) {
  if (to == nullptr) return NvmlStatus::invalid_argument;
  std::snprintf(to, room, "%s", text.c_str());
  return NvmlStatus::success;
}

}  // namespace

extern "C" {

NvmlStatus nvmlInit() { return NvmlStatus::success; }
NvmlStatus nvmlInit_v2() { return NvmlStatus::success; }
NvmlStatus nvmlInitWithFlags() { return NvmlStatus::success; }
NvmlStatus nvmlShutdown() { return NvmlStatus::success; }
NvmlStatus nvmlSystemGetCudaDriverVersion_v2(int* to) { return status_of(give(to, kCudaVersion)); }
// The first driver that has that version of CUDA.
NvmlStatus nvmlSystemGetDriverVersion(char* to, unsigned room) {
  return give_text(to, room, "580.65.06");
}

NvmlStatus nvmlDeviceGetCount_v2(unsigned* to) { return status_of(give(to, 1)); }
NvmlStatus nvmlDeviceGetHandleByIndex_v2(unsigned index, void** to) {
  return index == 0 ? status_of(give(to, &device())) : NvmlStatus::invalid_argument;
}
NvmlStatus nvmlDeviceGetHandleByPciBusId_v2(const char*, void** to) {
  return nvmlDeviceGetHandleByIndex_v2(0, to);
}
NvmlStatus nvmlDeviceGetName(void*, char* to, unsigned room) {
  return give_text(to, room, device().name());
}
// These are the bytes of the UUID that CUDA gives.
NvmlStatus nvmlDeviceGetUUID(void*, char* to, unsigned room) {
  return give_text(to, room, "GPU-6b65726e-7665-7420-656d-756c61746564");
}
NvmlStatus nvmlDeviceGetCudaComputeCapability(void*, int* major, int* minor) {
  give(major, device().gpu.arch / 10);
  return status_of(give(minor, device().gpu.arch % 10));
}
NvmlStatus nvmlDeviceGetMemoryInfo(void*, std::array<Index, 3>* total_free_and_used) {
  const Index free = device().memory.free_bytes();
  return status_of(give(total_free_and_used, std::array{kDeviceBytes, free, kDeviceBytes - free}));
}

// PyTorch requires that these exist, once it has found the library.
NvmlStatus nvmlDeviceGetComputeRunningProcesses() { return NvmlStatus::not_supported; }
NvmlStatus nvmlDeviceGetGpuFabricInfoV() { return NvmlStatus::not_supported; }
NvmlStatus nvmlDeviceGetNvLinkRemoteDeviceType() { return NvmlStatus::not_supported; }
NvmlStatus nvmlDeviceGetNvLinkRemotePciInfo_v2() { return NvmlStatus::not_supported; }

}  // extern "C"

}  // namespace kernvet::cuda::ptx
