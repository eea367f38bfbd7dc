#include "optimized/cpu/ops/swiglu.h"
#include "properties/backends/cpu_passes.h"
#include "properties/ops/swiglu/op.h"

namespace kernvet {

CpuPasses swiglu_cpu_passes() {
  return {cpu_pass<swiglu_args, cpu::swiglu_forward>, cpu_pass<swiglu_args, cpu::swiglu_backward>};
}

}  // namespace kernvet
