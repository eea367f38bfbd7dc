// Which sequences, heads, rows and keys of a large attention case are judged.
#include <algorithm>

#include "properties/op/sampling.h"
#include "properties/ops/attention/op.h"

namespace kernvet {
namespace {

using reference::Indices;

struct Suspects {
  Indices sequences, heads, rows, keys;

  // Of an output laid out as q, as k, or as lse.
  void add(const AttentionProblem& problem, std::string_view output, const Shape& at) {
    const bool of_keys = output == "d_k" || output == "d_v";
    const bool heads_first = output == "lse" || problem.args.options.layout == Layout::bhsd;
    const int first = problem.packed() ? 0 : 1;
    const Index row = at[first + (heads_first ? 1 : 0)];
    const auto start = [&](Index b) {
      return of_keys ? problem.sequence(b).first_key : problem.sequence(b).first_query;
    };
    Index b = problem.packed() ? problem.batch - 1 : at[0];
    while (start(b) > row) --b;
    sequences.push_back(b);
    heads.push_back(at[first + (heads_first ? 0 : 1)] * (of_keys ? problem.group() : 1));
    (of_keys ? keys : rows).push_back(row - start(b));
  }
};

// The reference's time for one query head.
double seconds_of_head(const AttentionProblem& problem, Index rows) {
  const auto keys = static_cast<double>(problem.longest_keys);
  const auto channels = static_cast<double>(problem.head_dim + problem.value_dim);
  const double forward =
      30e-6 + keys * channels * 10e-9 +
      static_cast<double>(rows) * (keys * (150 + channels) + 100 * channels) * 1e-9;
  return problem.args.d_out ? 3 * forward : forward;
}

}  // namespace

reference::AttentionSelection attention_selection(const Case& call, const AttentionProblem& problem,
                                                  const Sampling& sampling) {
  reference::AttentionSelection selection =
      reference::AttentionSelection::of(problem, call.options.integer("sample_rows"));
  selection.shared_gradients = call.has("d_bias") || call.has("d_sinks");
  Suspects suspects;
  for (const auto& [output, offsets] : sampling.suspects) {
    if (!contains({"out", "lse", "d_q", "d_k", "d_v"}, output) || !call.has(output)) continue;
    for (const Index offset : offsets)
      suspects.add(problem, output, call[output].shape.position_of(offset));
  }
  const std::uint64_t seed = sampling.seed;
  if (sampling.is_whole()) {
    selection.rows = [&problem, asked = selection.rows, suspects](Index b) {
      Indices also = asked(b);
      also.insert(also.end(), suspects.rows.begin(), suspects.rows.end());
      return sample_indices(problem.sequence(b).queries, 0, 0, also);
    };
    return selection;
  }

  // With gradients, a head brings its group, so it is groups that are sampled.
  const Index together = problem.args.d_out ? problem.group() : 1;
  const Index groups = problem.query_heads / together;
  Indices counts{problem.batch, groups, problem.longest_queries};
  const Indices least =
      selection.shared_gradients ? Indices{problem.batch, groups, 12} : Indices{2, 2, 12};
  fit_counts(counts, least, sampling, [&] {
    return static_cast<double>(counts[0] * counts[1] * together) *
           seconds_of_head(problem, counts[2]);
  });
  for (Index& head : suspects.heads) head /= together;
  selection.sequences = sample_indices(problem.batch, counts[0], seed, suspects.sequences);
  selection.heads = sample_indices(groups, counts[1], ~seed, suspects.heads);
  for (Index& head : selection.heads) head *= together;
  selection.rows = [&problem, seed, count = counts[2], also = suspects.rows](Index b) {
    return sample_indices(problem.sequence(b).queries, count, seed, also);
  };
  selection.keys = [&problem, seed, count = std::max<Index>(counts[2], 64),
                    also = suspects.keys](Index b) {
    return sample_indices(problem.sequence(b).keys, count, seed, also);
  };
  return selection;
}

}  // namespace kernvet
