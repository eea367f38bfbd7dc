// A team of threads takes a block of one scale, measures it, and encodes it from the cache. A large
// block is shared between teams, and the two steps are then two launches.
#include "optimized/cuda/kernels/block_scale.cuh"

namespace kernvet::cuda::kernels {

class Quantize {
 public:
  using Params = QuantizeParams;
  static constexpr int kThreads = kRowThreads;

  static KERNVET_DEVICE void run(const Params& p) {
    if (p.step == Params::Step::global_scale) {
      if (thread_index() == 0) store_global(p.global_scale, tensor_amax(p) / kNvfp4Range);
      return;
    }
    const Quantize own(p);
    float amax = 0;
    if (p.step != Params::Step::encode) amax = reduce(own.measure(), p.team, Max());
    if (own.block_ >= p.blocks) return;
    if (p.step == Params::Step::measure) {
      // Non-negative floats are in the order of their bits.
      if (own.member_ % p.team == 0) atomic_max(p.amax + own.block_, bits_of(amax));
      return;
    }
    if (p.amax != nullptr) amax = measured_amax(p, own.block_);
    const float scale = p.given_scale
                            ? load_real(p.given_scale, p.given_scale.offset(own.down_, own.across_))
                            : own.scale_of(amax);
    if (p.scale && own.member_ == 0)
      store_real(p.scale, p.scale.offset(own.down_, own.across_), scale);
    p.codes.dtype == DType::e2m1 ? own.encode_pairs(scale) : own.encode(scale);
  }

 private:
  using Row = Values<kRun>;
  static constexpr float kNvfp4Range = 448 * 6, kLargestFloat = 0x1.FFFFFEp127F;

  static KERNVET_DEVICE float tensor_amax(const Params& p) {
    return ldexpf(load_global<float>(p.tensor_amax), p.margin);
  }
  KERNVET_DEVICE float gain() const {
    const float amax = tensor_amax(p_);
    return amax == 0 ? 1 : fminf(kNvfp4Range / amax, kLargestFloat);
  }

  explicit KERNVET_DEVICE Quantize(const Params& p)
      : p_(p),
        block_(grid_thread_index() / (p.team * p.parts)),
        member_(static_cast<int>(grid_thread_index() - block_ * (p.team * p.parts))),
        down_(static_cast<int>(block_ / p.blocks_across)),
        across_(static_cast<int>(block_ - Index{down_} * p.blocks_across)) {}

  // visit(row, run) for this thread's runs of the block.
  template <class Visit>
  KERNVET_DEVICE void each_run(const Visit& visit) const {
    if (block_ >= p_.blocks) return;
    const int first = across_ * p_.block_columns,
              end = smaller(first + p_.block_columns, p_.x.columns.size);
    const int top = down_ * p_.block_rows, bottom = smaller(top + p_.block_rows, p_.x.rows.size);
    const int runs = (end - first + kRun - 1) / kRun, members = p_.team * p_.parts;
    const int rows_a_step = members / runs, runs_a_step = members % runs;
    for (int row = top + member_ / runs, run = member_ % runs; row < bottom;) {
      visit(row, Run{p_.x.rows.offset(row), p_.x.columns.strides[0], first + run * kRun, end});
      run += runs_a_step;
      row += rows_a_step + (run >= runs ? 1 : 0);
      run -= run >= runs ? runs : 0;
    }
  }

  KERNVET_DEVICE float measure() const {
    float amax = 0;
    each_run([&](int, const Run& run) {
      const Row x = Row::load(p_.x, run);
#pragma unroll
      for (const float value : x.at) amax = raised(amax, value);
    });
    return amax;
  }

  KERNVET_DEVICE float scale_of(float amax) const {
    if (p_.tensor_amax != nullptr) {
      const Minifloat e4m3 = Minifloat::of(DType::e4m3);
      return e4m3.decode(e4m3.encode(amax / 6 * gain(), true));
    }
    return scale_by_rule(p_, amax);
  }

  KERNVET_DEVICE void encode(float scale) const {
    const Minifloat format = Minifloat::of(p_.codes.dtype);
    each_run([&](int row, const Run& run) {
      const Row x = Row::load(p_.x, run);
      Words<kRun / 4> codes{};
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        codes.words[i / 4] |= format.encode(x.at[i] / scale, p_.saturate) << (i % 4 * 8);
      char* to = p_.codes.data + p_.codes.offset(row, run.first);
      if (Row::is_whole(p_.codes, run)) return store_global(to, codes);
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const auto code = static_cast<std::uint8_t>(codes.words[i / 4] >> (i % 4 * 8));
        if (run.first + i < run.end) store_global(to + i * p_.codes.columns.strides[0], code);
      }
    });
  }

  // A run starts at an even column, so no two threads share a byte.
  KERNVET_DEVICE void encode_pairs(float scale) const {
    const bool multiplies = p_.tensor_amax != nullptr;
    const float multiplier = multiplies ? fminf(1 / (scale * (1 / gain())), kLargestFloat) : 0;
    each_run([&](int row, const Run& run) {
      const Row x = Row::load(p_.x, run);
      Word codes = 0;
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        codes |= encode_fp4(multiplies ? x.at[i] * multiplier : x.at[i] / scale) << 4 * i;
      char* to = p_.codes.data + p_.codes.offset(row, run.first / 2);
      if (Row::is_whole(p_.codes, run)) return store_global(to, codes);
      for (int i = 0; i < kRun / 2 && run.first + 2 * i < run.end; ++i)
        store_global(to + i * p_.codes.columns.strides[0],
                     static_cast<std::uint8_t>(codes >> 8 * i));
    });
  }

  const Params& p_;
  Index block_;
  int member_;  // among all the threads of the block's teams
  int down_, across_;
};

void add_quantize(KernelTable& table) { add_kernel<Quantize>(table); }

}  // namespace kernvet::cuda::kernels
