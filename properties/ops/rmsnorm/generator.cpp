#include "properties/ops/common/generator/widths.h"

namespace kernvet {
namespace {

void draw_rmsnorm(Draw& draw) {
  draw_rows(draw, "E");
  draw.family();
  // A sound backward may form rstd³, which `huge` rows take out of f32.
  draw.set("backward", draw.percent(80) && draw.descriptor().family() != "huge");
  draw.set("f32_gamma", draw.percent(20));
  if (draw.percent(50)) draw.set("eps", draw.pick({1e-5, 1e-8, 1e-3, 0.1}));
  if (draw.percent(30)) draw.set("gamma_offset", 1.0);
  draw.layouts_with_gradients({"x", "gamma"});
  draw.layout("rstd");
  draw_out_layouts(draw);

  if (draw.percent(35)) draw.set("residual", true);
  if (!draw.flag("residual")) return;
  draw.set("f32_residual", draw.percent(25));
  draw.set("d_residual_out", draw.flag("backward") && draw.percent(70));
  draw.layouts_with_gradients({"residual"});
  draw.layout("residual_out");
  if (draw.flag("d_residual_out")) draw.layout("d_residual_out", {0, 1, 2});
}

}  // namespace

Generator rmsnorm_generator() {
  return {
      .draw = draw_rmsnorm,
      .footprint =
          [](const Descriptor& d) {
            return rows_footprint(d, {"B", "T", "E"}, d.fields.flag("residual") ? 4 : 2);
          },
      .halvable = {{"B"}, {"T"}, {"E"}},
      .axes = {{"T"}, {"E"}},
      .real = row_ladders("T", "E") + ladder("B", 2, 16, "T=1:2 E=8|9:17") +
              real_widths("T", "E", hidden_widths(), 5120),
      .landmarks = {"T=2049:2100 E=768|1024", "B=2 T=512 E=4096 sample=false"},
      .largest = {"T=8192 E=16384", "T=131073 E=1024", "B=8 T=2048 E=7168"},
      .plain = "B=null backward=true",
      .changes = {"eps=0.1|1e-6", "gamma_offset=0|1", "f32_gamma=false|true",
                  "residual=false|true"},
      .yields = {{"backward", {"values"}}},
      .is_fair =
          [](const Descriptor& d) { return d.family() != "huge" || !d.fields.flag("backward"); },
      .pins_with = {{"d_residual_out", "residual", {"true"}},
                    {"d_residual_out", "d_residual_out", {"true"}}}};
}

}  // namespace kernvet
