// Rows go in bands. A block no taller than a band is measured and encoded by one task, while it is
// in cache. A taller one is measured band by band in a pass of its own.
#include "optimized/cpu/ops/quantize.h"

#include <cmath>
#include <limits>

#include "optimized/cpu/blocks/row_tasks.h"
#include "optimized/cpu/ops/quantize/blocks.h"
#include "reference/spec/checks.h"

namespace kernvet::cpu {
namespace {

constexpr Index kLeastBandRows = 8, kMostBandRows = 128;
constexpr float kLargestFloat = std::numeric_limits<float>::max();
constexpr Index kAhead = 2048;  // elements, for a pass that reads from memory

// Row r where it lies, or else widened into `buffer`.
BlockedRow blocked_row(const TensorView& x, Index r, Index block, Index ahead, float* buffer) {
  const Index width = x.shape[1];
  const Rows row = Rows(x).at(r);
  if (row.stride == 1) return {row, width, block, ahead};
  widen(row, 1, width, buffer);
  return {Rows(TensorView::dense(buffer, DType::f32, {width})), width, block};
}

float delayed_amax(const QuantizeArgs& args) {
  const MatrixView history(args.amax_history, 0);
  float amax = 0;
  for (Index i = 0; i < history.rows(); ++i) {
    const float entry = widen_one(history.row(i));
    if (std::isfinite(entry)) amax = std::max(amax, entry);
  }
  return std::ldexp(amax, static_cast<int>(args.options.margin));
}

float tensor_amax(const TensorView& x, Workspace& workspace) {
  const Index width = x.shape[1];
  const RowTasks tasks(x.shape[0], width, 1);
  float* buffers = workspace.reserve(tasks.floats() + tasks.count() + 1);
  float* of_runs = buffers + tasks.floats();
  std::fill_n(of_runs, tasks.count() + 1, 0.0F);
  tasks.run(buffers, [&](Index r, float* buffer) {
    raise_amax(blocked_row(x, r, width, kAhead, buffer), of_runs + tasks.run_of(r));
  });
  return *std::max_element(of_runs, of_runs + tasks.count() + 1);
}

class Quantizer {
 public:
  // `gain` is NVFP4's 2688 / amax, and 0 under any other rule.
  Quantizer(const QuantizeArgs& args, const QuantizeProblem& problem, float gain)
      : args_(args),
        problem_(problem),
        width_(args.x.shape[1]),
        scales_per_row_(problem.scale_shape[1]),
        // A maximum is the same in any order, so the cut may follow the threads.
        band_rows_(std::clamp(args.x.shape[0] / threads(), kLeastBandRows, kMostBandRows)),
        bands_per_block_(ceil_div(problem.block.rows, band_rows_)),
        delayed_(args.amax_history ? delayed_amax(args) : 0),
        gain_(gain),
        measures_(gain > 0 || (!args.given_scale && !args.amax_history)),
        bands_(problem.scale_shape[0] * bands_per_block_,
               width_ * std::min(problem.block.rows, band_rows_), 0) {}

  void run(Workspace& workspace) const {
    const bool two_passes = measures_ && bands_per_block_ > 1;
    const Index per_worker = round_up(width_, kLanePad) + round_up(scales_per_row_, kLanePad);
    const Index own_floats = workers_for(bands_.count()) * per_worker;
    float* scratch =
        workspace.reserve(own_floats + (two_passes ? band_count() * scales_per_row_ : 0));
    float* band_amax = scratch + own_floats;  // [band][block]
    if (two_passes) {
      bands_.run_by_worker([&](Index band, int worker) {
        measure(band, scratch + worker * per_worker, band_amax + band * scales_per_row_);
      });
    }
    bands_.run_by_worker([&](Index step, int worker) {
      // A second pass begins with the rows that the first left in cache.
      const Index band = two_passes ? band_count() - 1 - step : step;
      float* buffer = scratch + worker * per_worker;
      float* scales = buffer + round_up(width_, kLanePad);
      if (two_passes) {
        combine(band / bands_per_block_, band_amax, scales);
      } else if (measures_) {
        measure(band, buffer, scales);
      } else {
        std::fill_n(scales, scales_per_row_, delayed_);
      }
      to_scales(band, scales);
      encode(band, scales, buffer);
    });
  }

 private:
  Index band_count() const { return problem_.scale_shape[0] * bands_per_block_; }

  Range rows_of(Index band) const {
    const Index block_start = band / bands_per_block_ * problem_.block.rows;
    const Index first = block_start + band % bands_per_block_ * band_rows_;
    const Index end =
        std::min({first + band_rows_, block_start + problem_.block.rows, args_.x.shape[0]});
    return {first, end - first};
  }

  void measure(Index band, float* buffer, float* amax) const {
    const auto [first, count] = rows_of(band);
    std::fill_n(amax, scales_per_row_, 0.0F);
    for (Index r = first; r < first + count; ++r)
      raise_amax(blocked_row(args_.x, r, problem_.block.columns, kAhead, buffer), amax);
  }

  void combine(Index block_row, const float* band_amax, float* amax) const {
    std::fill_n(amax, scales_per_row_, 0.0F);
    for (Index band = block_row * bands_per_block_; band < (block_row + 1) * bands_per_block_;
         ++band) {
      for (Index i = 0; i < scales_per_row_; ++i)
        amax[i] = std::max(amax[i], band_amax[band * scales_per_row_ + i]);
    }
  }

  // For NVFP4, `values` ends as the multipliers.
  void to_scales(Index band, float* values) const {
    const Index block_row = band / bands_per_block_;
    if (args_.given_scale) {
      widen(Rows(problem_.given_scale).at(block_row), 1, scales_per_row_, values);
    } else {
      scales_from_amax(args_.options, gain_, scales_per_row_, values);
    }
    if (args_.scale && band % bands_per_block_ == 0) {
      narrow(values, 0, 1, scales_per_row_, Rows(problem_.scale).at(block_row));
    }
    if (gain_ > 0) multipliers_from_scales(gain_, scales_per_row_, values);
  }

  void encode(Index band, const float* scales, float* buffer) const {
    const auto [first, count] = rows_of(band);
    // A band that was just measured is in cache, so the next one is fetched.
    const bool is_cached = measures_ && bands_per_block_ == 1;
    const Index ahead = is_cached ? count * args_.x.strides[0] : kAhead;
    const Encoding how{args_.options.saturate, gain_ > 0};
    for (Index r = first; r < first + count; ++r) {
      const BlockedRow row = blocked_row(args_.x, r, problem_.block.columns, ahead, buffer);
      const Rows codes = Rows(args_.codes).at(r);
      if (codes.stride == 1) {
        encode_row(row, scales, how, codes);
      } else {
        const TensorView dense = TensorView::dense(buffer, codes.dtype, {args_.codes.shape[1]});
        encode_row(row, scales, how, Rows(dense));
        copy_elements(dense, args_.codes.at(0, r));
      }
    }
  }

  const QuantizeArgs& args_;
  const QuantizeProblem& problem_;
  Index width_, scales_per_row_, band_rows_, bands_per_block_;
  float delayed_, gain_;
  bool measures_;
  RowTasks bands_;
};

}  // namespace

void quantize(const QuantizeArgs& args, Workspace& workspace) {
  const QuantizeProblem problem = validate(args);
  Checks("quantize").present("codes", args.codes);
  refuse_f64("quantize",
             {&args.x, &args.given_scale, &args.amax_history, &args.scale, &args.global_scale});
  float gain = 0;
  if (args.options.scale_rule == ScaleRule::nvfp4) {
    constexpr float kRange = 448 * 6;
    const float amax = args.amax_history ? delayed_amax(args) : tensor_amax(args.x, workspace);
    gain = amax == 0 ? 1 : std::min(kRange / amax, kLargestFloat);
    if (args.global_scale) *static_cast<float*>(args.global_scale.data) = amax / kRange;
  }
  Quantizer(args, problem, gain).run(workspace);
}

}  // namespace kernvet::cpu
