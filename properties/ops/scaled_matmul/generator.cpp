#include "properties/ops/common/generator/products.h"

namespace kernvet {
namespace {

bool has_fp4(const Draw& draw) {
  const Options& options = draw.descriptor().options;
  return options.word("a_format") == "e2m1" || options.word("b_format") == "e2m1";
}

// One time in six, `a` stays FP8, as activations do beside FP4 weights.
void draw_fp4(Draw& draw) {
  const bool is_nvfp4 = draw.flag("a_global_scale") || draw.flag("b_global_scale") ||
                        draw.descriptor().fields.word("scale_rule") == "nvfp4";
  const bool is_pinned = has_fp4(draw) || is_nvfp4;
  if (!is_pinned && !draw.fp4_operands(30)) return;
  draw.set("b_format", "e2m1");
  if (is_pinned || !draw.limits().dtypes.empty() || !draw.percent(17)) draw.set("a_format", "e2m1");
  if (!has_fp4(draw)) return;
  draw.set("scale_rule", is_nvfp4 ? "nvfp4" : draw.word({"mx", "mx", "nvfp4", "nvfp4", "amax"}));
  const std::string rule = draw.descriptor().fields.word("scale_rule");
  for (const char* global : {"a_global_scale", "b_global_scale"}) draw.set(global, rule == "nvfp4");
  if (draw.percent(60)) draw.set("K", (draw.size("K") + 31) / 32 * 32);
  for (const char* block : {"a_block", "b_block"}) {
    if (rule != "amax") draw.set(block, Integers{1, rule == "nvfp4" ? 16 : 32});
  }
}

void make_depth_even(Draw& draw) {
  if (has_fp4(draw) && draw.size("K") % 2 != 0) draw.set("K", draw.size("K") + 1);
  if (!has_fp4(draw) || draw.size("K") % 2 == 0) return;
  for (const char* name : {"a_format", "b_format", "scale_rule"})
    draw.reset(name);  // the user has pinned an odd K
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
  draw_fp4(draw);
}

}  // namespace

Generator scaled_matmul_generator() {
  Generator generator = matmul_generator("M");
  generator.draw = draw_scaled_matmul;
  generator.footprint = [](const Descriptor& d) { return matmul_footprint(d, {"M"}, false); };
  generator.changes = {"alpha=0.25|1", "a_block=0,0|1,0", "b_block=0,0|1,0", "a_format=e4m3|e5m2"};
  generator.mend = make_depth_even;
  return generator;
}

}  // namespace kernvet
