#include "properties/ops/common/generator/widths.h"

namespace kernvet {
namespace {

void draw_layernorm(Draw& draw) {
  draw_rows(draw, "E");
  draw.family();
  draw.set("backward", draw.percent(80));
  draw.set("gamma", draw.percent(80));
  draw.set("beta", draw.percent(70));
  draw.set("f32_gamma", draw.percent(20));
  if (draw.percent(50)) draw.set("eps", draw.pick({1e-6, 1e-12, 1e-3, 0.1}));
  draw.layouts_with_gradients({"x"});
  if (draw.flag("gamma")) draw.layouts_with_gradients({"gamma"});
  if (draw.flag("beta")) draw.layouts_with_gradients({"beta"});
  draw.layout("mean");
  draw.layout("rstd");
  draw_out_layouts(draw);
}

}  // namespace

Generator layernorm_generator() {
  return {.draw = draw_layernorm,
          .footprint =
              [](const Descriptor& d) {
                return rows_footprint(d, {"B", "T", "E"}, 2);
              },
          .halvable = {{"B"}, {"T"}, {"E"}},
          .axes = {{"T"}, {"E"}},
          .real = row_ladders("T", "E") + ladder("B", 2, 16, "T=1:2 E=8|9:17") +
                  real_widths("T", "E", hidden_widths(), 5120),
          .landmarks = {"T=2049:2100 E=768|1024", "B=2 T=512 E=4096 sample=false"},
          .largest = {"T=8192 E=12288", "T=131073 E=1024"},
          .plain = "B=null backward=true",
          .changes = {"eps=0.1|1e-5", "gamma=false|true", "beta=false|true"}};
}

}  // namespace kernvet
