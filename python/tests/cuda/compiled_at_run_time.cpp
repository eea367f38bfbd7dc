// Compiles a kernel with NVRTC, and launches its PTX or its cubin through the driver.
#include <cuda.h>
#include <nvrtc.h>

#include <cstdio>
#include <string>

int main(int, char** words) {
  const char* source = R"(extern "C" __global__ void square(int* x) {
                            x[threadIdx.x] *= x[threadIdx.x];
                          })";
  const char* option = "--gpu-architecture=sm_80";
  nvrtcProgram program;
  nvrtcCreateProgram(&program, source, "square.cu", 0, nullptr, nullptr);
  nvrtcCompileProgram(program, 1, &option);
  const bool is_ptx = words[1] == std::string("ptx");
  std::size_t bytes;
  (is_ptx ? nvrtcGetPTXSize : nvrtcGetCUBINSize)(program, &bytes);
  std::string image(bytes, '\0');
  (is_ptx ? nvrtcGetPTX : nvrtcGetCUBIN)(program, image.data());
  nvrtcDestroyProgram(&program);

  CUcontext context;
  CUmodule module;
  CUfunction kernel;
  CUdeviceptr memory;
  int values[] = {2, 3, 4};
  void* arguments[] = {&memory};
  cuInit(0);
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
  cuModuleLoadData(&module, image.data());
  cuModuleGetFunction(&kernel, module, "square");
  cuMemAlloc(&memory, sizeof values);
  cuMemcpyHtoD(memory, values, sizeof values);
  cuLaunchKernel(kernel, 1, 1, 1, 3, 1, 1, 0, nullptr, arguments, nullptr);
  cuMemcpyDtoH(values, memory, sizeof values);
  std::printf("[%d, %d, %d]\n", values[0], values[1], values[2]);
}
