#include "optimized/cpu/ops/cross_entropy.h"

#include <cmath>

#include "optimized/cpu/blocks/row_tasks.h"
#include "optimized/cpu/ops/cross_entropy/pieces.h"
#include "reference/spec/checks.h"

namespace kernvet::cpu {
namespace {

constexpr Index kLogitsInAPiece = 2048;  // they stay in the first cache between their two loops

// The rows of a call, with what both passes need to know of them.
class LossRows {
 public:
  explicit LossRows(const CrossEntropyArgs& args) : options_(args.options) {
    validate(args);
    refuse_f64("cross_entropy", {&args.logits, &args.d_out, &args.out, &args.lse, &args.d_logits});
    refuse_softcap_beyond_f32("cross_entropy", options_.softcap);
    logits = MatrixView(args.logits);
    lse = MatrixView(args.lse, 0);
    targets_ = MatrixView(args.target, 0);
    Index kept = 0;
    for (Index r = 0; r < logits.rows(); ++r) kept += is_kept(r) ? 1 : 0;
    divisor =
        options_.reduction == Reduction::mean ? static_cast<double>(std::max<Index>(kept, 1)) : 1;
  }

  Index target(Index r) const {
    return read_integer({targets_.row(r).data, targets_.row(r).dtype}, 0);
  }
  bool is_kept(Index r) const { return target(r) != options_.ignore_index; }

  // Calls work(row, a piece's worth of the thread's scratch).
  template <class Work>
  void run(float* scratch, const Work& work) const {
    tasks().run_by_worker(
        [&](Index r, int worker) { work(r, scratch + worker * kLogitsInAPiece); });
  }
  Index scratch_floats() const { return workers_for(tasks().count()) * kLogitsInAPiece; }

  MatrixView logits, lse;
  double divisor;

 private:
  RowTasks tasks() const { return {logits.rows(), logits.columns(), 0}; }

  const CrossEntropyOptions& options_;
  MatrixView targets_;
};

}  // namespace

void cross_entropy_forward(const CrossEntropyArgs& args, Workspace& workspace) {
  const LossRows rows(args);
  Checks("cross_entropy").present("out", args.out);
  const CrossEntropyOptions& options = args.options;
  const Index count = rows.logits.rows(), width = rows.logits.columns();
  float* scratch = workspace.reserve(rows.scratch_floats() + count);
  float* losses = scratch + rows.scratch_floats();
  rows.run(scratch, [&](Index r, float* buffer) {
    const Index target = rows.target(r);
    LogitSums row;
    double chosen = 0;
    for (Index first = 0; first < width && rows.is_kept(r); first += kLogitsInAPiece) {
      const Index n = std::min(kLogitsInAPiece, width - first);
      const float* z = read_row(rows.logits.row(r).at(0, first), n, buffer);
      if (options.softcap > 0) z = soft_capped(z, static_cast<float>(options.softcap), n, buffer);
      add_logits(z, n, row);
      if (target >= first && target < first + n) chosen = z[target - first];
    }
    const double lse = rows.is_kept(r) ? row.largest + std::log(row.sum) : 0,
                 smoothing = options.label_smoothing;
    const double uniform = smoothing > 0 ? smoothing * row.total / static_cast<double>(width) : 0;
    losses[r] =
        static_cast<float>(lse - (1 - smoothing) * chosen - uniform + options.z_loss * lse * lse);
    const auto saved = static_cast<float>(lse);
    if (rows.lse) narrow(&saved, 0, 1, 1, rows.lse.row(r));
  });
  const MatrixView out(args.out, 0);
  if (options.reduction == Reduction::none) {
    for (Index r = 0; r < count; ++r) narrow(losses + r, 0, 1, 1, out.row(r));
    return;
  }
  double total = 0;
  for (Index r = 0; r < count; ++r) total += losses[r];
  const auto result = static_cast<float>(total / rows.divisor);
  narrow(&result, 0, 1, 1, out.row(0));
}

void cross_entropy_backward(const CrossEntropyArgs& args, Workspace& workspace) {
  const LossRows rows(args);
  const Checks check("cross_entropy backward");
  check.present("d_out", args.d_out);
  check.present("lse", args.lse);
  if (!args.d_logits) return;
  const CrossEntropyOptions& options = args.options;
  const MatrixView d_out(args.d_out, 0), d_logits(args.d_logits);
  const Index width = rows.logits.columns();
  const bool is_large = Streaming::is_worthwhile(args.d_logits);
  rows.run(workspace.reserve(rows.scratch_floats()), [&](Index r, float* buffer) {
    const float lse = widen_one(rows.lse.row(r));
    const LossSlope slope{
        .lse = lse,
        .softcap = static_cast<float>(options.softcap),
        .of_p = static_cast<float>(1 + 2 * options.z_loss * lse),
        .uniform = static_cast<float>(options.label_smoothing / static_cast<double>(width)),
        .of_target = static_cast<float>(1 - options.label_smoothing),
        .weight = static_cast<float>(
            widen_one(d_out.row(options.reduction == Reduction::none ? r : 0)) / rows.divisor)};
    for (Index first = 0; first < width; first += kLogitsInAPiece) {
      const Index n = std::min(kLogitsInAPiece, width - first);
      const Rows logits = rows.logits.row(r).at(0, first);
      if (rows.is_kept(r)) {
        loss_gradient(read_row(logits, n, buffer), slope, rows.target(r) - first, n, buffer);
      } else {
        std::fill_n(buffer, n, 0.0F);
      }
      narrow(buffer, 0, 1, n, d_logits.row(r).at(0, first),
             Streaming{.upcoming = {logits.at(0, n)}, .bypass_cache = is_large});
    }
  });
}

}  // namespace kernvet::cpu
