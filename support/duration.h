#pragma once

#include <string_view>

#include "support/clock.h"

namespace kernvet {

// 90, 90s, 500ms, 5m or 1h. Throws InvalidInput, naming the setting.
Seconds duration_in(std::string_view setting, std::string_view text);

}  // namespace kernvet
