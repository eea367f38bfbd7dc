#include <fmt/core.h>

#include "cli/commands.h"
#include "support/error.h"

namespace kernvet::cli {

Exit tiles_command(const TilesArguments& arguments) {
  const DType dtype = parse_dtypes({arguments.dtype})[0];
  const cuda::Gpu gpu = cuda::gpu_named(arguments.gpu);
  cuda::TileRequest request = arguments.request;
  request.precision = cuda::TilePrecision::of({dtype});
  request.head_dim = arguments.head_dim;
  request.value_dim = arguments.value_dim.value_or(arguments.head_dim);
  if (arguments.backward) request.pass = cuda::Pass::backward;
  if (arguments.backward && is_fp8(dtype))
    throw InvalidInput("attention on FP8 operands is forward only");
  if (arguments.warp_specialized) request.overrides.algorithm = cuda::Algorithm::warp_specialized;
  try {
    fmt::print("{}", describe(cuda::plan_tiles(request, gpu)));
  } catch (const Unsupported& refusal) {  // here, the user asked for it
    throw InvalidInput(refusal.what());
  }
  return Exit::passed;
}

}  // namespace kernvet::cli
