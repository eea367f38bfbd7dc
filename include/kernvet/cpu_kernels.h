// The CPU kernels, such as kernvet::cpu::attention_forward. Each throws InvalidInput or Unsupported
// before it writes anything. Link kernvet::cpu.
#pragma once

#include "lists/cpu_ops.h"
#include "support/error.h"
