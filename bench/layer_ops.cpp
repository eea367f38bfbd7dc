// Every op but attention.
#include "bench/benchmarks.h"
#include "bench/harness.h"
#include "optimized/cpu/layer.h"
#include "optimized/cpu/linear.h"
#include "optimized/cpu/quantize.h"
#include "optimized/cpu/rmsnorm.h"
#include "optimized/cpu/rope.h"
#include "optimized/cpu/scaled_matmul.h"
#include "optimized/cpu/swiglu.h"
#include "properties/core/ops/layer.h"
#include "properties/core/ops/linear.h"
#include "properties/core/ops/quantize.h"
#include "properties/core/ops/rmsnorm.h"
#include "properties/core/ops/rope.h"
#include "properties/core/ops/scaled_matmul.h"
#include "properties/core/ops/swiglu.h"

namespace kernvet::bench {
namespace {

template <auto bind, auto kernel>
void call(const Case& tensors) {
  kernel(bind(tensors), cpu::thread_workspace());
}

// Bytes count each tensor that is read or written once.
void add_streaming(const std::string& dtype, double element_bytes) {
  constexpr double kElements = 4096.0 * 4096;
  const double tensor = kElements * element_bytes;
  const std::string both = " backward=true dtype=" + dtype;
  add("rmsnorm/4096x4096_" + dtype, "rmsnorm T=4096 E=4096" + both,
      {{"forward", call<rmsnorm_args, cpu::rmsnorm_forward>, 0, 2 * tensor},
       {"backward", call<rmsnorm_args, cpu::rmsnorm_backward>, 0, 3 * tensor}});
  add("rope/32x4096x128_" + dtype, "rope H=32 S=4096 D=128 layout=bshd" + both,
      {{"forward", call<rope_args, cpu::rope_forward>, 0, 2 * tensor},
       {"backward", call<rope_args, cpu::rope_backward>, 0, 2 * tensor}});
  add("swiglu/4096x4096_" + dtype, "swiglu T=4096 F=4096" + both,
      {{"forward", call<swiglu_args, cpu::swiglu_forward>, 0, 3 * tensor},
       {"backward", call<swiglu_args, cpu::swiglu_backward>, 0, 5 * tensor}});
  const Pass quantize{"forward", call<quantize_args, cpu::quantize>, 0, tensor + kElements};
  const std::string matrix = "quantize R=4096 C=4096 dtype=" + dtype;
  add("quantize/per_tensor_" + dtype, matrix, {quantize});
  add("quantize/per_row_" + dtype, matrix + " block=1,0", {quantize});
  add("quantize/mxfp8_" + dtype, matrix + " block=1,32 scale_rule=e8m0", {quantize});
}

void add_linear(const std::string& name, const std::string& fields, double products) {
  add("linear/" + name, "linear backward=true " + fields,
      {{"forward", call<linear_args, cpu::linear_forward>, 2 * products},
       {"backward", call<linear_args, cpu::linear_backward>, 4 * products}});
}

void add_layer() {
  constexpr double kTokens = 1024, kEmbedding = 576, kHeads = 9, kKvHeads = 3, kHead = 64,
                   kHidden = 1536;
  constexpr double kLinear =
      2 * kTokens * kEmbedding * (2 * (kHeads + kKvHeads) * kHead + 3 * kHidden);
  constexpr double kScores = kHeads * kTokens * (kTokens + 1) * kHead;  // FLOPs of one product
  static cpu::LayerWorkspace workspace;
  add("layer/1024x576",
      "layer T=1024 E=576 D=64 F=1536 pairs=32 num_heads=9 num_kv_heads=3 backward=true",
      {{"forward", [](const Case& c) { cpu::layer_forward(layer_args(c), workspace); },
        kLinear + 2 * kScores},
       {"backward", [](const Case& c) { cpu::layer_backward(layer_args(c), workspace); },
        2 * kLinear + 5 * kScores}});
}

}  // namespace

void add_layer_ops() {
  constexpr double kCube = 2048.0 * 2048 * 2048;
  add_streaming("f32", 4);
  add_streaming("bf16", 2);
  add_linear("2048x2048x2048", "T=2048 K=2048 N=2048", kCube);
  add_linear("512x576x1536", "T=512 K=576 N=1536", 512.0 * 576 * 1536);
  add_linear("512x576x1536_bf16", "T=512 K=576 N=1536 dtype=bf16", 512.0 * 576 * 1536);
  const Pass product{"forward", call<scaled_matmul_args, cpu::scaled_matmul>, 2 * kCube};
  add("scaled_matmul/per_tensor_2048", "scaled_matmul M=2048 K=2048 N=2048", {product});
  add("scaled_matmul/blocks_2048",
      "scaled_matmul M=2048 K=2048 N=2048 a_block=1,128 b_block=128,128", {product});
  add_layer();
}

}  // namespace kernvet::bench
