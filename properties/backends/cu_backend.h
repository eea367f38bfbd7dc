// A plug-in that is given as CUDA source. It is built with nvcc: for the GPU that is here, or, if
// $KERNVET_DEVICE is "emulated...", against a stand-in for the runtime that launches on the
// executor.
#pragma once

#include "properties/worker/backend.h"

namespace kernvet {

Backend cu_backend(const std::string& path);

}  // namespace kernvet
