// The system's libfmt would bring the system's C++ library into every process that preloads the
// stand-in. Built without optimization, this file holds the functions of fmt's that we call.
#define FMT_HEADER_ONLY
#include <fmt/format.h>

[[gnu::used]] static std::string formatted_by_own_fmt() { return fmt::format("{}", 0.5); }
