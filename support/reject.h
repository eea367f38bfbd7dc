// This is apart from error.h, so that the public headers that include that one need no fmt.
#pragma once

#include <fmt/core.h>

#include <utility>

#include "support/error.h"

namespace kernvet {

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw InvalidInput(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace kernvet
