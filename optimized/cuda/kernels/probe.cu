#include "optimized/cuda/kernels/probe.cuh"

namespace kernvet::cuda::kernels {

struct ProbeKernel {
  using Params = ProbeParams;
  static constexpr int kThreads = kWarp;

  static KERNVET_DEVICE void run(const Params& p) {
    Probe& probe = *p.probe;
    const int lane = lane_index();
    Word* results = probe.results[lane];
    copy_async(16 * lane, probe.inputs[lane], lane < 17 ? lane : 16);
    commit_copies();
    wait_copies(0);
    atomic_add(&probe.sum, static_cast<float>(lane));
    atomic_max(&probe.largest, probe.inputs[lane][0]);
    sync_block();
    const Chunk copied = load_shared<Chunk>(16 * lane);
    Word straight[4], transposed[4];
    load_matrices<false>(straight, 16 * (lane * 5 % kWarp));
    load_matrices<true>(transposed, 16 * (lane * 5 % kWarp));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      results[Probe::copy_async + i] = copied.words[i];
      results[Probe::ldmatrix + i] = straight[i];
      results[Probe::ldmatrix_transposed + i] = transposed[i];
    }
    probe_mma<DType::f16, DType::f16>(probe, Probe::mma_f16);
    probe_mma<DType::bf16, DType::bf16>(probe, Probe::mma_bf16);
    const float x = probe.reals[lane], y = probe.reals[kWarp - 1 - lane];
    results[Probe::shuffle] = shuffle_bits(probe.inputs[lane][0], lane * 7 % kWarp);
    results[Probe::pack_f16] = pack<DType::f16>(x, y);
    results[Probe::pack_bf16] = pack<DType::bf16>(x, y);
    results[Probe::widen_f16] = bits_of(widen_f16(probe.inputs[lane][1] & 0xBFFF));
    results[Probe::atomics] = bits_of(probe.sum) ^ probe.largest;
    results[Probe::exp2] = bits_of(exp2_approx(lane == 0 ? -130 : 20 * x));
  }
};

void add_probe(KernelTable& table) { add_kernel<ProbeKernel>(table); }

}  // namespace kernvet::cuda::kernels
