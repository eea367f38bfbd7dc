#include "properties/ops/common/generator_products.h"

namespace kernvet {
namespace {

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

}  // namespace

Generator scaled_matmul_generator() {
  Generator generator = matmul_generator("M");
  generator.draw = draw_scaled_matmul;
  generator.footprint = [](const Descriptor& d) { return matmul_footprint(d, {"M"}, false); };
  generator.changes = {"alpha=0.25|1", "a_block=0,0|1,0", "b_block=0,0|1,0", "a_format=e4m3|e5m2"};
  return generator;
}

}  // namespace kernvet
