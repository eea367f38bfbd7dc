// Lets compare_pytorch.py call the CPU kernel through ctypes, in the process that times PyTorch.
#include "optimized/cpu/attention.h"

using kernvet::Index;

// `sizes` is B, Hq, Hkv, S, D. `tensors` is q, k, v, out, lse, d_out, d_q, d_k, d_v: dense f32.
extern "C" void kernvet_peer_attention(const Index* sizes, void* const* tensors, bool causal,
                                       bool backward, int threads) {
  using namespace kernvet;
  const Shape queries{sizes[0], sizes[1], sizes[3], sizes[4]}, keys = queries.with(1, sizes[2]);
  const auto view = [&](int i, const Shape& shape) {
    return TensorView::dense(tensors[i], DType::f32, shape);
  };
  const AttentionArgs args{.q = view(0, queries),
                           .k = view(1, keys),
                           .v = view(2, keys),
                           .d_out = view(5, queries),
                           .out = view(3, queries),
                           .lse = view(4, queries.without(-1)),
                           .d_q = view(6, queries),
                           .d_k = view(7, keys),
                           .d_v = view(8, keys),
                           .options = {.causal = causal}};
  cpu::set_threads(threads);
  backward ? cpu::attention_backward(args) : cpu::attention_forward(args);
}
