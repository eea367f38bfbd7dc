#pragma once

#include "properties/worker/backend.h"

namespace kernvet {

// Loads a library written against include/kernvet/plugin.h. Only a worker should: it runs foreign
// code.
Backend plugin_backend(const std::string& path);

// Makes a plug-in's call. `on_device` has the tensors, if the plug-in takes CUDA pointers.
using EmulatedCall = std::function<void(const Case* on_device, const std::function<void()>& call)>;
// From a library that is open. With `emulate`, no GPU is used.
Backend plugin_backend(const std::string& path, void* library, const EmulatedCall& emulate);

}  // namespace kernvet
