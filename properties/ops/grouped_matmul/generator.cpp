#include "properties/ops/common/generator/products.h"
#include "properties/ops/common/generator/widths.h"

namespace kernvet {
namespace {

constexpr double kMostExpertWeights = 1.5e5;  // in a small case

void draw_grouped_matmul(Draw& draw) {
  draw_matmul_sizes(draw, "T");
  draw.set("G", draw.percent(75) ? draw.between(1, 9) : draw.awkward(10, 130));
  const auto weights = [&] { return product_of(draw.descriptor(), {"G", "N", "K"}); };
  draw.fit({"N", "K"}, kMostExpertWeights, weights);
  draw.fit({"G"}, 8 * kMostExpertWeights, weights);  // the others may be pinned
  draw.set("groups", draw.word({"even", "random", "random", "skewed", "sparse", "sparse"}));
  draw_pass_and_fp8(draw);
  draw.family();
  draw.layouts_with_gradients({"x", "weight"});
  draw.layout("offsets");
  draw_out_layouts(draw);
}

Footprint grouped_footprint(const Descriptor& d) {
  const bool backward = d.fields.flag("backward");
  Footprint footprint = matmul_footprint(d, {"T"}, backward);
  footprint.elements += (product_of(d, {"G"}) - 1) * product_of(d, {"N", "K"}) * (backward ? 2 : 1);
  return footprint;
}

}  // namespace

Generator grouped_matmul_generator() {
  // Experts' widths, from Qwen3's to Mixtral's.
  const Integers widths{768, 1408, 2048, 2880, 4096, 7168, 14336};
  return {.draw = draw_grouped_matmul,
          .footprint = grouped_footprint,
          .halvable = {{"G"}, {"T"}, {"K"}, {"N"}},
          .random_cases = 200,
          .axes = {{"T"}, {"K"}, {"N"}},
          .real = ladder("G", 7, 11, "T=1000:3000 K=8|9:17 N=8|9:17") +
                  ladder("G", 12, 16, "T=1000:3000 K=2:3 N=2:3") +
                  ladder("T", 11, 16, "G=2:9 K=8|9:17 N=8|9:17") +
                  ladder("K", 11, 16, "G=2:3 T=2:9 N=8|9:17") +
                  ladder("N", 11, 16, "G=2:3 T=2:9 K=8|9:17") +
                  real_widths("T", "K", widths, 2048, "G=2:3 N=16|17:33") +
                  real_widths("T", "N", widths, 2048, "G=2:3 K=16|17:33"),
          .landmarks = {"G=8 T=600:700 K=2048 N=768 backward=false", "G=128 T=2048 K=256 N=384"},
          .largest = {"G=128 T=4096 K=2048 N=768",
                      "G=256 T=2048 K=7168 N=1280 dtype=bf16 backward=false"},
          .plain = "backward=true",
          .with_fp8 = "fp8=true",
          .changes = {"groups=random|even", "backward=false|true"},
          .pins_with = {{"d_out_scale", "fp8", {"true"}}, {"d_out_scale", "backward", {"true"}}}};
}

}  // namespace kernvet
