#pragma once

#include <functional>

#include "reference/spec/dtype.h"

namespace kernvet::reference {

// Calls work(0) .. work(count - 1): on several threads if `independent`, else in order.
void for_each_index(Index count, bool independent, const std::function<void(Index)>& work);

// For callers that already run one reference per core.
void use_one_thread_here();

}  // namespace kernvet::reference
