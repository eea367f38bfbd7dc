// quantize.cu's encoding, on pieces of rows that are held in registers. A piece lies within a
// block.
#include "optimized/cuda/kernels/block_scale.cuh"
#include "optimized/cuda/kernels/dense_rows.cuh"

namespace kernvet::cuda::kernels {

// x / scale, correctly rounded wherever FP8 can tell, in fewer instructions than a division. A
// product with the rounded reciprocal is corrected once by its exact remainder (Markstein, 1990).
class Quotient {
 public:
  explicit KERNVET_DEVICE Quotient(float scale)
      : shift_(scale < 0x1p-60F  ? 0x1p90F
               : scale > 0x1p60F ? 0x1p-90F
                                 : 1),
        divisor_(scale * shift_),
        reciprocal_(1 / divisor_),
        limit_(divisor_ * 0x1p17F) {}

  KERNVET_DEVICE float operator()(float x) const {
    // An infinite quotient would make the remainder NaN, and this one saturates just as well.
    const float dividend = at_least(at_most(x * shift_, limit_), -limit_);
    const float estimate = dividend * reciprocal_;
    // With the signs so, a zero keeps its own.
    return multiply_add(-multiply_add(estimate, divisor_, -dividend), reciprocal_, estimate);
  }

 private:
  float shift_;  // a power of two that keeps the remainder from underflow and overflow
  float divisor_, reciprocal_, limit_;
};

// The variant's kind is 1 for E5M2, and 0 for E4M3.
template <int kVariant, bool kMeasures>
struct DenseQuantize {
  using Params = QuantizeParams;
  using Piece = DenseRow<kDenseTypeOf<kVariant>, kForwardRuns>;
  static constexpr int kThreads = kRowThreads;
  static constexpr DType kFormat = kKindOf<kVariant> == 1 ? DType::e5m2 : DType::e4m3;

  static KERNVET_DEVICE void run(const Params& p) {
    const OwnPiece own(p.x, p.pieces);
    const Piece x(p.x, own.row, own.share);
    float amax = 0;
    if constexpr (kMeasures) {
      each_of<Piece::kCount>([&](int i) { amax = raised(amax, x[i]); });
      amax = over_team(amax, p.pieces.team.value, Max(), 0);
    }
    if (!own.exists()) return;
    const int down = kMeasures ? own.row : p.rows_of_block.quotient(own.row);
    const int across = kMeasures ? own.number : p.pieces_of_block.quotient(own.number);
    // Scales are f32, and have two axes.
    const auto place_in = [&](const Matrix& scales) {
      return scales.data + 4 * (down * scales.rows.strides[0] + across * scales.columns.strides[0]);
    };
    const float scale =
        kMeasures ? scale_by_rule(p, amax)
        : p.given_scale
            ? load_global<float>(place_in(p.given_scale))
            : scale_by_rule(p, measured_amax(p, Index{down} * p.blocks_across + across));
    if (p.scale && own.row == down * p.block_rows && own.share.first == across * p.block_columns)
      store_global(place_in(p.scale), scale);
    const Quotient quotient(scale);
    char* codes = p.codes.data + own.row * p.codes.rows.strides[0];
    each_of<kForwardRuns>([&](int run) {
      const auto four_from = [&](int i) {
        return pack_fp8<kFormat>(quotient(x[i]), quotient(x[i + 1]), quotient(x[i + 2]),
                                 quotient(x[i + 3]));
      };
      const Words<2> eight{{four_from(run * kRun), four_from(run * kRun + 4)}};
      if (own.share.has(run)) store_global(codes + static_cast<Word>(own.share.column(run)), eight);
    });
  }
};

template <int kVariant>
struct DenseEncode : DenseQuantize<kVariant, false> {};
template <int kVariant>
struct DenseMeasureAndEncode : DenseQuantize<kVariant, true> {};

void add_quantize_dense_fp8(KernelTable& table) {
  add_variants<DenseEncode, variant_of(0, 2)>(table);
  add_variants<DenseMeasureAndEncode, variant_of(0, 2)>(table);
}

}  // namespace kernvet::cuda::kernels
