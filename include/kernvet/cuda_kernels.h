// The CUDA kernels, such as kernvet::cuda::attention_forward. They take a Queue, whose Device is a
// GPU (link kernvet::gpu) or the emulator (link kernvet::emulator). This header needs no CUDA.
#pragma once

#include "lists/cuda_ops.h"
#include "optimized/cuda/emulated/emulator.h"
#include "optimized/cuda/native/gpu_device.h"
#include "support/error.h"
