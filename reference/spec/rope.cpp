#include "reference/spec/rope.h"

#include "reference/spec/checks.h"

namespace kernvet {
namespace {

const Checks check_rope("rope");

constexpr Index kFarthest = Index{1} << 40;  // float64 still resolves the angle there

bool is_too_far(Index position) { return position > kFarthest || position < -kFarthest; }

Index rotary_size(const RopeArgs& args) {
  check_rope.needs("cos", args.cos, "sin", args.sin);
  check_rope.needs("sin", args.sin, "cos", args.cos);
  check_rope.holds("cos", args.cos, Holds::floats);
  check_rope.rank("cos", args.cos, 2, "[P,R/2]");
  check_rope.positive("cos", args.cos, 1, "width");
  check_rope.shape("sin", args.sin, args.cos.shape, "[P,R/2]");
  check_rope.holds("inv_freq", args.inv_freq, Holds::floats);
  check_rope.rank("inv_freq", args.inv_freq, 1, "[R/2]");
  check_rope.finite("mscale", args.options.mscale);
  if (args.cos && args.inv_freq)
    check_rope.fail("inv_freq and the cos and sin tables are both given; give one or the other");
  if (args.cos && args.options.mscale != 1)
    check_rope.fail("option mscale is {}, but the tables are used as they are; multiply them by it",
                    args.options.mscale);

  const Index head_dim = args.x.shape[-1];
  const std::optional<Index>& given = args.options.rotary_dim;
  const Index size = args.cos        ? 2 * args.cos.shape[1]
                     : args.inv_freq ? 2 * args.inv_freq.shape[0]
                                     : given.value_or(head_dim);
  const std::string_view source = args.cos        ? "twice the width of cos"
                                  : args.inv_freq ? "twice the length of inv_freq"
                                  : given         ? "option rotary_dim"
                                                  : "the head size, since rotary_dim is not set";
  if (given && *given != size) {
    check_rope.fail("option rotary_dim is {}, but {} {} channels", *given,
                    args.cos ? "the tables cover" : "inv_freq covers", size);
  }
  if (size % 2 != 0)
    check_rope.fail("the rotary size {} ({}) is odd; channels rotate in pairs", size, source);
  if (size < 2 || size > head_dim) {
    check_rope.fail("the rotary size is {} ({}), expected 2 to the head size, {}", size, source,
                    head_dim);
  }
  return size;
}

void check_positions(const RopeProblem& problem, Memory memory) {
  const RopeArgs& args = problem.args;
  if (is_too_far(args.options.pos_offset)) {
    check_rope.fail("option pos_offset is {}; the limit is ±2^40", args.options.pos_offset);
  }
  if (memory == Memory::device && problem.positions) return;
  for (Index b = 0; b < problem.batch; ++b) {
    for (Index t = 0; t < problem.tokens; ++t) {
      const TensorView& listed = problem.positions;
      if (listed &&
          is_too_far(read_integer(listed, b * listed.strides[0] + t * listed.strides[1]))) {
        check_rope.fail("positions[{},{}] is beyond the limit of ±2^40", b, t);
      }
      const Index position = problem.position(b, t);
      if (args.cos && (position < 0 || position >= args.cos.shape[0])) {
        check_rope.fail(
            "token {} of sequence {} has position {}, outside the {} rows of the cos and sin "
            "tables",
            t, b, position, args.cos.shape[0]);
      }
    }
  }
}

}  // namespace

Index RopeProblem::position(Index b, Index t) const {
  return args.options.pos_offset +
         (positions ? read_integer(positions, b * positions.strides[0] + t * positions.strides[1])
                    : t);
}

RopeProblem validate(const RopeArgs& args, Memory memory) {
  const Layout layout = args.options.layout;
  const std::string_view axes = layout == Layout::bhsd   ? "[B,H,S,D]"
                                : layout == Layout::bshd ? "[B,S,H,D]"
                                                         : "[T,H,D]";
  check_rope.rows("x", args.x);
  check_rope.rank("x", args.x, rank_of(layout), axes);
  check_rope.positive("x", args.x, layout == Layout::bshd ? 2 : 1, "head count");
  check_rope.finite("theta", args.options.theta);
  if (args.options.theta <= 0)
    check_rope.fail("option theta is {}, expected more than 0", args.options.theta);
  const Shape sizes = as_bhsd(args.x, layout).shape;
  const Shape tokens{sizes[0], sizes[2]};
  check_rope.broadcasts("positions", args.positions, tokens,
                        layout == Layout::thd ? "[1,T]" : "[B,S]", Holds::integers);
  const RopeProblem problem{args,
                            sizes[0],
                            sizes[1],
                            sizes[2],
                            sizes[3],
                            rotary_size(args) / 2,
                            args.positions.broadcast_to(tokens)};
  check_positions(problem, memory);
  check_rope.shape("d_out", args.d_out, args.x.shape, axes);
  check_rope.shape("out", args.out, args.x.shape, axes);
  check_rope.gradient("d_x", args.d_x, args.x, args.d_out);
  return problem;
}

}  // namespace kernvet
