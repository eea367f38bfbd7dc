#include "optimized/cpu/ops/attention.h"
#include "properties/backends/cpu_passes.h"
#include "properties/ops/attention/op.h"

namespace kernvet {

CpuPasses attention_cpu_passes() {
  return {cpu_pass<attention_args, cpu::attention_forward>,
          cpu_pass<attention_args, cpu::attention_backward>};
}

}  // namespace kernvet
