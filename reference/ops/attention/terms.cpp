#include <algorithm>
#include <map>

#include "reference/bounds/terms.h"
#include "reference/ops/attention/place.h"

namespace kernvet::reference {
namespace {

struct Element {
  Index b, head, row, channel;  // the row counts within its sequence
};

Element locate(const AttentionProblem& problem, const Shape& at, bool of_keys) {
  if (problem.args.options.layout == Layout::bhsd) return {at[0], at[1], at[2], at[3]};
  if (!problem.packed()) return {at[0], at[2], at[1], at[3]};
  const auto first = [&](Index b) {
    return of_keys ? problem.sequence(b).first_key : problem.sequence(b).first_query;
  };
  Index b = problem.batch - 1;
  while (first(b) > at[0]) --b;
  return {b, at[1], at[0] - first(b), at[2]};
}

// Online softmax holds the sum relative to the largest weight so far, and two passes to the
// largest.
Terms terms_of_out(const AttentionProblem& problem, const Element& at) {
  const Place place = with_keys({problem, at.b, at.head, problem.sequence(at.b), {at.row}});
  const AttentionBlock x = load_block(place);
  const AttentionForward f = forward(x);
  Terms terms{.values = std::vector<double>(place.first_key)};
  std::vector<double> running(place.first_key, 1);
  double largest = 0;
  for (Index j = 0; j < place.keys; ++j) {
    terms.values.push_back(f.p(0, j) * x.dropout(0, j) * x.v(j, at.channel));
    largest = std::max(largest, f.p(0, j));
    running.push_back(largest > 0 ? 1 / largest : 1);
  }
  if (largest > 0) terms.factors = {{1}, {1 / largest}, running};
  return terms;
}

// For the elements `chosen`, which share a sequence and a KV head.
void add_key_terms(const AttentionProblem& problem, bool of_d_k,
                   const std::vector<Element>& elements, const std::vector<std::size_t>& chosen,
                   std::vector<Terms>& terms) {
  const Element& any = elements[chosen[0]];
  for (const std::size_t n : chosen) {
    terms[n].segment = problem.sequence(any.b).queries;
    if (of_d_k && problem.scale != 0) terms[n].factors.push_back({1 / problem.scale});
  }
  for (Index h = any.head * problem.group(); h < (any.head + 1) * problem.group(); ++h) {
    for (const Place& rows :
         blocks_of(problem, any.b, h, indices_below(problem.sequence(any.b).queries))) {
      const Place place = with_keys(rows);
      const AttentionBlock x = load_block(place);
      const AttentionForward f = forward(x);
      const Matrix weights = of_d_k ? backward(x, f).d_dots : Matrix(f.p * x.dropout);
      const Matrix& other = of_d_k ? x.q : x.d_out;
      for (const std::size_t n : chosen) {
        const Index j = elements[n].row - place.first_key;
        for (Index i = 0; i < weights.rows(); ++i) {
          terms[n].values.push_back(
              j >= 0 && j < place.keys ? weights(i, j) * other(i, elements[n].channel) : 0);
        }
      }
    }
  }
}

}  // namespace

AttentionRow attention_row(const AttentionProblem& problem, std::string_view output,
                           const Shape& position) {
  Shape in_out = position;
  if (output == "lse") {
    if (problem.args.options.layout != Layout::bhsd) std::swap(in_out[-2], in_out[-1]);
    in_out.push_back(0);
  }
  const Element at = locate(problem, in_out, false);
  const Sequence sequence = problem.sequence(at.b);
  const AttentionBlock x =
      load_block({problem, at.b, at.head, sequence, {at.row}, 0, sequence.used_keys});
  const auto flat = [](const Matrix& values) {
    return std::vector(values.data(), values.data() + values.size());
  };
  return {flat(x.scale * product_nt(x.q, x.k)),
          flat(x.bias - x.alibi),
          flat(x.visible),
          flat(x.dropout),
          flat(x.v),
          x.sink};
}

std::vector<Terms> attention_terms(const AttentionArgs& args, std::string_view output,
                                   const std::vector<Shape>& positions) {
  if (output != "out" && output != "d_k" && output != "d_v") return {};
  const AttentionProblem problem = validate(args);
  std::vector<Terms> terms(positions.size());
  std::vector<Element> elements;
  std::map<std::pair<Index, Index>, std::vector<std::size_t>> by_head;
  for (std::size_t n = 0; n < positions.size(); ++n) {
    const Element& element = elements.emplace_back(locate(problem, positions[n], output != "out"));
    if (output == "out") {
      terms[n] = terms_of_out(problem, element);
    } else {
      by_head[{element.b, element.head}].push_back(n);
    }
  }
  for (const auto& [head, chosen] : by_head)
    add_key_terms(problem, output == "d_k", elements, chosen, terms);
  return terms;
}

}  // namespace kernvet::reference
