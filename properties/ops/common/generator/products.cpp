#include "properties/ops/common/generator/products.h"
#include "properties/ops/common/generator/widths.h"

namespace kernvet {
namespace {

constexpr double kMostProducts = 1.2e7;

}  // namespace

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

void draw_pass_and_fp8(Draw& draw) {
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
}

Footprint matmul_footprint(const Descriptor& d, const Names& row_sizes, bool backward) {
  const double rows = product_of(d, row_sizes), k = product_of(d, {"K"}), n = product_of(d, {"N"});
  return {(rows * (k + n) + k * n) * (backward ? 2 : 1), rows * k * n * (backward ? 3 : 1)};
}

// A kernel in plain PyTorch must get through these in seconds, so a real width meets either
// hundreds of rows or another real width, and seldom both.
Generator matmul_generator(const std::string& rows) {
  const Integers widths{768, 2048, 3072, 4096, 5120, 8192, 11008, 14336};
  const std::string hundreds = rows + "=257:300 ";
  return {.halvable = {{rows == "T" ? "T" : "M"}, {"K"}, {"N"}},
          .axes = {{rows == "T" ? "T" : "M"}, {"K"}, {"N"}},
          .real = ladder(rows, 11, 16, "K=8|9:17 N=8|9:17") +
                  ladder("K", 11, 16, rows + "=2:9 N=8|9:17") +
                  ladder("N", 11, 16, rows + "=2:9 K=8|9:17") +
                  real_widths(rows, "K", widths, 4096, "N=16|17:33") +
                  real_widths(rows, "N", widths, 4096, "K=16|17:33"),
          .landmarks = {rows + "=2:9 K=4096 N=2177:2561", hundreds + "K=4096 N=4096 backward=false",
                        rows + "=2049:2100 K=768|1024 N=768 backward=false",
                        rows + "=1 K=14336 N=2048 backward=false",
                        rows + "=2:4 K=4096 N=14336 backward=false"},
          .largest = {rows + "=2048 K=4096 N=4096", rows + "=2:9 K=28672 N=8192",
                      rows + "=2:9 K=1152 N=262144", rows + "=8193 K=64 N=32769",
                      rows + "=8193 K=16385 N=64",
                      rows + "=2 K=16384 N=53248 dtype=bf16 backward=false"}};
}

}  // namespace kernvet
