#pragma once

#include "properties/worker/backend.h"

namespace kernvet {

// Loads a library written against include/kernvet/plugin.h. Only a worker should: it runs foreign
// code.
Backend plugin_backend(const std::string& path);

}  // namespace kernvet
