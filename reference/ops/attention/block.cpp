#include "reference/ops/attention/block.h"

#include <cmath>

namespace kernvet::reference {

// s   = softcap · tanh(scale · q kᵀ / softcap) + bias - alibi
// lse = ln(Σ_visible exp s + exp sink)        p = exp(s - lse)
// out = (p · dropout) v
AttentionForward forward(const AttentionBlock& x) {
  const Index m = x.q.rows(), n = x.k.rows();
  AttentionForward f;
  f.dots = product_nt(x.q, x.k);
  f.capped = x.scale * f.dots;
  f.cap_slope = Matrix::Ones(m, n);
  if (x.softcap > 0) {
    const Matrix t = (f.capped / x.softcap).unaryExpr([](double z) { return std::tanh(z); });
    f.capped = x.softcap * t;
    f.cap_slope = 1 - t.square();
  }
  f.s = (x.visible > 0).select(f.capped + x.bias - x.alibi, -kInfinity);

  // Exponents are taken relative to the row's largest, or to 0 in a row that is empty.
  Column top = Column::Constant(m, x.sink);
  if (n > 0) top = top.max(f.s.rowwise().maxCoeff());
  top = (top == -kInfinity).select(0, top);
  const Matrix weights = exp_of(f.s - across(top, n));
  const Column sink_weight = exp_of(x.sink - top);
  const Column total = row_sums(weights) + sink_weight;
  const Column divisor = (total == 0).select(1, total);
  f.lse = top + total.unaryExpr([](double z) { return std::log(z); });
  f.p = weights / across(divisor, n);
  f.p_sink = sink_weight / divisor;

  f.out = product(f.p * x.dropout, x.v);
  return f;
}

// d_v = (p · dropout)ᵀ d_out                  d_p = (d_out vᵀ) · dropout
// d_s = p · (d_p - delta)                     delta = Σ_j p · d_p, which is d_out · out
// d_q = d_dots k       d_k = d_dotsᵀ q        d_dots = d_s · cap_slope · scale
// d_sink = -p_sink · delta
AttentionBackward backward(const AttentionBlock& x, const AttentionForward& f) {
  AttentionBackward g;
  g.d_v = product_tn(columns_of(f.p * x.dropout, x.gradient_keys), x.d_out);
  g.d_weights = product_nt(x.d_out, x.v);
  g.d_p = g.d_weights * x.dropout;
  g.delta = row_sums(f.p * g.d_p);
  g.d_s = f.p * (g.d_p - across(g.delta, x.k.rows()));
  g.d_dots = g.d_s * f.cap_slope * x.scale;
  g.d_q = product(g.d_dots, x.k);
  g.d_k = product_tn(columns_of(g.d_dots, x.gradient_keys), x.q);
  g.d_sink = -f.p_sink * g.delta;
  return g;
}

}  // namespace kernvet::reference
