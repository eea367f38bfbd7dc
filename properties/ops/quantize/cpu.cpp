#include "optimized/cpu/ops/quantize.h"
#include "properties/backends/cpu_passes.h"
#include "properties/ops/quantize/op.h"

namespace kernvet {

CpuPasses quantize_cpu_passes() { return {cpu_pass<quantize_args, cpu::quantize>}; }

}  // namespace kernvet
