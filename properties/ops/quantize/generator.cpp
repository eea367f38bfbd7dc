#include "properties/ops/common/generator/widths.h"

namespace kernvet {
namespace {

bool is_fp4(const Draw& draw) { return draw.descriptor().options.word("format") == "e2m1"; }

// Mostly with the block that the rule is known by.
void draw_microscaling(Draw& draw) {
  const Options& options = draw.descriptor().options;
  if (options.word("scale_rule") == "nvfp4" || draw.fp4_operands(30)) draw.set("format", "e2m1");
  if (is_fp4(draw)) {
    draw.set("scale_rule", draw.word({"mx", "mx", "nvfp4", "nvfp4", "nvfp4", "e8m0", "amax"}));
    if (draw.percent(60)) draw.set("C", (draw.size("C") + 31) / 32 * 32);
    const Integers block = options.integers("block");
    draw.set("block", Integers{block[0], block[1] + block[1] % 2});
  } else if (draw.limits().additions.value_or(false) && draw.percent(12)) {
    draw.set("scale_rule", "mx");
  }
  const bool is_nvfp4 = options.word("scale_rule") == "nvfp4";
  if (!is_nvfp4 && options.word("scale_rule") != "mx") return;
  if (draw.percent(85))
    draw.set("block", Integers{is_nvfp4 && draw.percent(15) ? 16 : 1, is_nvfp4 ? 16 : 32});
  if (is_nvfp4 || draw.percent(70)) draw.reset("given_scale");
}

void make_width_even(Draw& draw) {
  const auto is_odd = [&] { return draw.size("C") % 2 != 0; };
  if (is_fp4(draw) && is_odd()) draw.set("C", draw.size("C") + 1);
  if (!is_fp4(draw) || (!is_odd() && draw.descriptor().options.integers("block")[1] % 2 == 0))
    return;
  draw.reset("format");  // the user has pinned an odd size
  draw.reset("scale_rule");
}

void draw_quantize(Draw& draw) {
  draw.set("format", draw.fp8_format());
  draw.set("R", draw.percent(2) ? 0 : draw.awkward(1, draw.percent(75) ? 40 : 400));
  draw.set("C", draw.awkward(1, draw.size("R") > 40 ? 300 : 1100));
  draw.set("block", draw_block(draw));
  draw.set("saturate", draw.percent(65));
  if (draw.percent(30)) draw.set("scale_rule", draw.word({"pow2", "e8m0"}));
  draw.family();
  draw.set("given_scale", draw.percent(draw.descriptor().family() == "ties" ? 70 : 22));
  if (!draw.flag("given_scale") && draw.percent(22)) draw.set("history", draw.between(1, 16));
  if (draw.size("history") > 0) draw.set("margin", draw.between(-1, 3));
  if (draw.flag("given_scale") || draw.size("history") > 0) draw_scales(draw);
  for (const char* tensor : {"x", "codes", "scale"}) draw.layout(tensor);
  if (draw.flag("given_scale")) draw.layout("given_scale");
  if (draw.size("history") > 0) draw.layout("amax_history");
  draw_microscaling(draw);
}

}  // namespace

Generator quantize_generator() {
  return {.draw = draw_quantize,
          .footprint =
              [](const Descriptor& d) {
                return Footprint{2 * product_of(d, {"R", "C"})};
              },
          .halvable = {{"R"}, {"C"}},
          .axes = {{"R"}, {"C"}},
          .real = row_ladders("R", "C") + real_widths("R", "C", hidden_widths(), 2048),
          .landmarks = {"R=1025:1100 C=4096 sample=false", "R=14336 C=4096"},
          .largest = {"R=28672 C=8192", "R=131073 C=1024"},
          .changes = {"saturate=false|true", "given_scale=false|true"},
          .mend = make_width_even};
}

}  // namespace kernvet
