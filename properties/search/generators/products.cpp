// The ops built on matrix products: linear, scaled_matmul and the layer.
#include <algorithm>

#include "properties/search/generators/generators.h"

namespace kernvet {
namespace {

constexpr double kMostProducts = 1.2e7;

// One of the three sizes may run to thousands, since each is the length of some sum.
void draw_matmul_sizes(Draw& draw, std::string_view rows) {
  const Names sizes{rows, "K", "N"};
  const Index most = draw.pick<Index>({12, 70, 140, 300});
  for (const std::string_view name : sizes) draw.set(name, draw.awkward(1, most));
  const std::string longest = draw.word(sizes);
  if (draw.percent(30)) draw.set(longest, draw.awkward(500, draw.percent(50) ? 1100 : 4200));
  if (draw.percent(2)) draw.set(rows, Index{0});
  Names others = sizes;
  std::erase(others, longest);
  const auto size = [&](std::string_view name) {
    return static_cast<double>(draw.size(name) + 16);
  };
  const auto cost = [&] { return size(rows) * size("K") * size("N"); };
  draw.fit({others[0]}, 3 * kMostProducts, cost);
  draw.fit({others[1]}, kMostProducts, cost);
  if (draw.is_pinned("K") && draw.is_pinned("N")) draw.fit({rows}, 40 * kMostProducts, cost);
}

void draw_fp8_operand(Draw& draw, const std::string& name, const std::string& format) {
  draw.set(name + "_format", format);
  draw.set(name + "_block", draw_block(draw));
  draw.layout(name + "_scale");
}

}  // namespace

void draw_linear(Draw& draw) {
  draw_matmul_sizes(draw, "T");
  if (draw.percent(35)) {
    draw.set("B", draw.between(2, 3));
    draw.set("T", (draw.size("T") + 1) / 2);
  }
  draw.set("bias", draw.percent(50));
  draw.set("backward", draw.percent(80));
  draw.set("fp8", draw.fp8_operands(25));
  if (draw.flag("fp8")) {
    const std::string format = draw.fp8_format();
    draw_fp8_operand(draw, "x", format);
    draw_fp8_operand(draw, "weight", format);
    if (draw.flag("backward"))
      draw_fp8_operand(draw, "d_out", format.ends_with("fnuz") ? "e5m2fnuz" : "e5m2");
    draw_scales(draw);
  }
  draw.family();
  draw.layouts_with_gradients({"x", "weight"});
  if (draw.flag("bias")) draw.layouts_with_gradients({"bias"});
  draw_out_layouts(draw);
}

void draw_scaled_matmul(Draw& draw) {
  draw_matmul_sizes(draw, "M");
  const std::string format = draw.fp8_format();
  draw_fp8_operand(draw, "a", format);
  draw_fp8_operand(draw, "b", draw.percent(70) ? format : draw.fp8_format());
  if (draw.percent(25)) {
    draw.set("a_block", Integers{0, 0});
    draw.set("b_block", Integers{0, 0});
  }
  if (draw.percent(40)) draw.set("alpha", draw.pick({0.75, -1.3, 0.01, 12.0}));
  draw_scales(draw);
  draw.family();
  for (const char* tensor : {"a", "b", "out"}) draw.layout(tensor);
}

void draw_layer(Draw& draw) {
  using Heads = std::pair<Index, Index>;
  const auto [heads, kv_heads] =
      draw.pick<Heads>({{1, 1}, {2, 2}, {2, 1}, {3, 1}, {4, 2}, {6, 2}, {6, 3}});
  draw.set("num_heads", heads);
  if (!draw.is_pinned("num_heads")) draw.set("num_kv_heads", kv_heads);
  const bool lengthy = draw.percent(10);
  draw.set("T", draw.percent(2) ? 0 : lengthy ? draw.awkward(64, 150) : draw.awkward(1, 24));
  if (!lengthy && draw.percent(35)) draw.set("B", draw.between(1, 3));
  draw.set("E", draw.awkward(4, lengthy ? 24 : draw.percent(90) ? 50 : 130));
  draw.set("D", draw.awkward(2, lengthy ? 9 : 18));
  draw.set("F", draw.awkward(2, lengthy ? 20 : draw.percent(90) ? 40 : 130));
  if (draw.percent(70))
    draw.set("pairs", draw.percent(70) ? draw.size("D") / 2 : draw.between(0, draw.size("D") / 2));
  if (draw.size("pairs") > 0 && draw.percent(50)) draw.set("pos_offset", draw.between(1, 40));
  if (draw.percent(60))
    draw.set("biases", draw.word({"q+k+v+o+1+2", "q+k+v+o+1+2", "q+k+v", "q+v+2", "o+1"}));
  if (draw.percent(40)) draw.set("eps", draw.pick({1e-5, 1e-3}));
  draw.set("split", draw.percent(40));
  draw.set("backward", draw.percent(80));
  draw.set("extras", draw.percent(65));
  draw.family();
  draw.layouts_with_gradients(
      {"input", "ln1_gamma", "wq", "wk", "wv", "wo", "ln2_gamma", "w1", "w2"});
  for (const std::string_view bias : split(draw.descriptor().fields.word("biases"), "+")) {
    draw.layouts_with_gradients({"b" + std::string(bias)});
  }
  if (draw.size("pairs") > 0) draw.layout("rope_cos");
  if (draw.flag("extras")) draw.layouts_with_gradients({"q", "fc1_out"});
  draw_out_layouts(draw);
}

}  // namespace kernvet
