#include "properties/ops/common/generator/products.h"

namespace kernvet {
namespace {

void draw_linear(Draw& draw) {
  draw_matmul_sizes(draw, "T");
  if (draw.percent(35)) {
    draw.set("B", draw.between(2, 3));
    draw.set("T", (draw.size("T") + 1) / 2);
  }
  draw.set("bias", draw.percent(50));
  draw_pass_and_fp8(draw);
  draw.family();
  draw.layouts_with_gradients({"x", "weight"});
  if (draw.flag("bias")) draw.layouts_with_gradients({"bias"});
  draw_out_layouts(draw);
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
  generator.pins_with = {{"d_out_scale", "fp8", {"true"}}, {"d_out_scale", "backward", {"true"}}};
  generator.changes = {"bias=false|true", "backward=false|true"};
  return generator;
}

}  // namespace kernvet
