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

Footprint matmul_footprint(const Descriptor& d, const Names& row_sizes, bool backward) {
  const double rows = product_of(d, row_sizes), k = product_of(d, {"K"}), n = product_of(d, {"N"});
  return {(rows * (k + n) + k * n) * (backward ? 2 : 1), rows * k * n * (backward ? 3 : 1)};
}

// `rows` is the name of that size. A kernel in plain PyTorch must get through these in seconds, so
// a real width meets either hundreds of rows or another real width, and seldom both.
Generator matmul_generator(const std::string& rows) {
  const Integers widths{768, 2048, 3072, 4096, 5120, 8192, 11008, 14336};
  const std::string hundreds = rows + "=257:300 ";
  return {.halvable = {{rows == "T" ? "T" : "M"}, {"K"}, {"N"}},
          .axes = {{rows == "T" ? "T" : "M"}, {"K"}, {"N"}},
          .real = ladder(rows, 11, 16, "K=8|9:17 N=8|9:17") +
                  ladder("K", 11, 16, rows + "=2:9 N=8|9:17") +
                  ladder("N", 11, 16, rows + "=2:9 K=8|9:17") +
                  at_and_beside("K", widths, hundreds + "N=16|17:33") +
                  at_and_beside("N", widths, hundreds + "K=16|17:33"),
          .landmarks = {rows + "=2:9 K=4096 N=2177:2561", hundreds + "K=4096 N=4096 backward=false",
                        rows + "=1 K=14336 N=2048 backward=false",
                        rows + "=2:4 K=4096 N=14336 backward=false"},
          .largest = {rows + "=2048 K=4096 N=4096", rows + "=2:9 K=28672 N=8192",
                      rows + "=2:9 K=1152 N=262144", rows + "=8193 K=64 N=32769",
                      rows + "=2 K=16384 N=53248 dtype=bf16 backward=false"}};
}

Footprint layer_footprint(const Descriptor& d) {
  const auto count = [&](const char* name, Index absent) {
    return static_cast<double>(d.options.is_set(name) ? d.options.integer(name) : absent);
  };
  const double heads = count("num_heads", 1), rows = product_of(d, {"B", "T"});
  const double kv_heads = count("num_kv_heads", static_cast<Index>(heads));
  const double widths = 2 * (heads + kv_heads) * product_of(d, {"D"}) + 3 * product_of(d, {"F"});
  const double e = product_of(d, {"E"}), passes = d.fields.flag("backward") ? 2 : 1;
  const double scores = rows * heads * product_of(d, {"T"}) * (product_of(d, {"D"}) + 50);
  // The reference runs nine times.
  return {passes * (e * widths + rows * (4 * e + widths)),
          9 * passes * (rows * e * widths + scores)};
}

}  // namespace

Generator linear_generator() {
  Generator generator = matmul_generator("T");
  generator.draw = draw_linear;
  generator.footprint = [](const Descriptor& d) {
    return matmul_footprint(d, {"B", "T"}, d.fields.flag("backward"));
  };
  generator.halvable.push_back({"B"});
  generator.real = generator.real + ladder("B", 2, 16, "T=1:2 K=8|9:17 N=2:9");
  generator.plain = "B=null backward=true";
  generator.with_fp8 = "fp8=true";
  generator.changes = {"bias=false|true", "backward=false|true"};
  return generator;
}

Generator scaled_matmul_generator() {
  Generator generator = matmul_generator("M");
  generator.draw = draw_scaled_matmul;
  generator.footprint = [](const Descriptor& d) { return matmul_footprint(d, {"M"}, false); };
  generator.changes = {"alpha=0.25|1", "a_block=0,0|1,0", "b_block=0,0|1,0", "a_format=e4m3|e5m2"};
  return generator;
}

Generator layer_generator() {
  const Names classes{"2:9", "16|32", "17:45:2"};
  const std::string llama = "num_heads=4 num_kv_heads=1 D=128 pairs=64 ";
  return {.draw = draw_layer,
          .footprint = layer_footprint,
          .halvable = {{"B"}, {"T"}},
          .random_cases = 85,
          .axes = {{"T", {"1", "16|32", "17:45:2"}, ""}, {"E", classes, ""}, {"F", classes, ""}},
          .real = {"T=257:300 E=768 F=64 num_heads=12 num_kv_heads=12 D=8",
                   "T=2:9 E=4096 F=33:64 num_heads=2 num_kv_heads=1 D=64",
                   "T=2:9 E=33:64 F=14336 " + llama, "T=1025:1100 E=16 F=16 " + llama,
                   "T=65:80 E=1024 F=2816 " + llama},
          .real_only_on_request = true,
          .plain = "B=null backward=true",
          .changes = {"eps=0.1|1e-6", "biases=q+k+v|o+1", "extras=false|true"},
          .yields = {{"num_heads", {"num_heads", "num_kv_heads"}},
                     {"num_kv_heads", {"num_heads", "num_kv_heads"}},
                     {"D", {"pairs"}},
                     {"pairs", {"D", "pairs"}}}};
}

}  // namespace kernvet
