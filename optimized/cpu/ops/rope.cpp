#include "optimized/cpu/ops/rope.h"

#include <cmath>
#include <numbers>

#include "optimized/cpu/blocks/row_math.h"
#include "optimized/cpu/blocks/row_tasks.h"
#include "reference/spec/checks.h"

namespace kernvet::cpu {
namespace {

// A task takes this many tokens through every head, so their cos and sin are made once.
constexpr Index kTokens = 32;

class RopeWorker {
 public:
  RopeWorker(const RopeProblem& problem, Carver& scratch)
      : problem_(problem),
        cos_(scratch.take(kTokens * problem.pairs)),
        sin_(scratch.take(kTokens * problem.pairs)),
        rows_(scratch.take(kTokens * problem.head_dim)) {}

  void load_angles(Index b, Range tokens, const double* turns, bool inverse) {
    const RopeArgs& args = problem_.args;
    const Index pairs = problem_.pairs;
    for (Index t = 0; t < tokens.count; ++t) {
      const Index position = problem_.position(b, tokens.first + t);
      if (args.cos) {
        widen(Rows(args.cos).at(position), 1, pairs, cos_ + t * pairs);
        widen(Rows(args.sin).at(position), 1, pairs, sin_ + t * pairs);
      } else {
        cos_and_sin(static_cast<double>(position), turns, pairs, cos_ + t * pairs,
                    sin_ + t * pairs);
      }
    }
    const auto gain = static_cast<float>(args.options.mscale);
    for (Index i = 0; (inverse || gain != 1) && i < tokens.count * pairs; ++i) {
      cos_[i] *= gain;
      sin_[i] *= inverse ? -gain : gain;
    }
  }

  // `from` and `to` are [heads,tokens,D]. Rows go a few at a time, in the order that the output
  // lies in memory.
  void rotate(TensorView from, TensorView to, bool large) {
    const bool by_head = to.strides[0] > to.strides[1];
    if (!by_head) {
      from = from.transposed(0, 1);
      to = to.transposed(0, 1);
    }
    const Index width = problem_.head_dim, pairs = problem_.pairs;
    const auto turn = problem_.args.options.interleaved ? rotate_neighbours : rotate_halves;
    for (Index outer = 0; outer < from.shape[0]; ++outer) {
      for (Index first = 0; first < from.shape[1]; first += kTokens) {
        const Index count = std::min(kTokens, from.shape[1] - first);
        const Rows source = Rows(from).moved(outer * from.strides[0]).at(first);
        if (!source.is_f32_run()) widen(source, count, width, rows_, width);
        for (Index r = 0; r < count; ++r) {
          float* result = rows_ + r * width;
          const float* x = source.is_f32_run() ? source.at(r).floats() : result;
          const Index angles = (by_head ? r : outer) * pairs;
          turn(x, cos_ + angles, sin_ + angles, pairs, result);
          if (result != x) std::copy(x + 2 * pairs, x + width, result + 2 * pairs);
        }
        narrow(rows_, width, count, width, Rows(to).moved(outer * to.strides[0]).at(first),
               {.upcoming = {source.moved(from.strides[0])}, .bypass_cache = large});
      }
    }
  }

 private:
  const RopeProblem& problem_;
  float* cos_;  // [token][pair]
  float* sin_;
  float* rows_;
};

void rotate(const RopeArgs& args, bool inverse, Workspace& workspace) {
  const RopeProblem problem = validate(args);
  refuse_f64("rope",
             {&args.x, &args.cos, &args.sin, &args.d_out, &args.out, &args.d_x, &args.inv_freq});
  Checks("rope").present(inverse ? "d_x" : "out", inverse ? args.d_x : args.out);
  const TensorView from = as_bhsd(inverse ? args.d_out : args.x, args.options.layout);
  const TensorView to = as_bhsd(inverse ? args.d_x : args.out, args.options.layout);

  const Index blocks = ceil_div(problem.tokens, kTokens), tasks = problem.batch * blocks;
  const PerWorker<RopeWorker, RopeProblem> workers(problem, tasks);
  float* scratch = workspace.reserve(workers.floats() + 2 * problem.pairs);
  auto* turns = reinterpret_cast<double*>(scratch + workers.floats());  // per position
  for (Index i = 0; !args.cos && i < problem.pairs; ++i) {
    const double exponent = static_cast<double>(i) / static_cast<double>(problem.pairs);
    turns[i] = args.inv_freq ? widen_one(Rows(args.inv_freq).at(0, i)) / (2 * std::numbers::pi)
                             : 1 / (2 * std::numbers::pi * std::pow(args.options.theta, exponent));
  }
  parallel_for(tasks, 5.0 * to.elements(), [&](Index task, int thread) {
    const Index b = task / blocks, first = task % blocks * kTokens;
    const Index count = std::min(kTokens, problem.tokens - first);
    RopeWorker worker = workers.make(scratch, thread);
    worker.load_angles(b, {first, count}, turns, inverse);
    worker.rotate(from.at(0, b).slice(1, first, count), to.at(0, b).slice(1, first, count),
                  Streaming::is_worthwhile(to));
  });
}

}  // namespace

void rope_forward(const RopeArgs& args, Workspace& workspace) { rotate(args, false, workspace); }

void rope_backward(const RopeArgs& args, Workspace& workspace) { rotate(args, true, workspace); }

}  // namespace kernvet::cpu
