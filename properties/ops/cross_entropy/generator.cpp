#include "properties/draw/generator.h"

namespace kernvet {
namespace {

void draw_cross_entropy(Draw& draw) {
  draw_rows(draw, "V");
  draw.family();
  draw.set("backward", draw.percent(80));
  draw.set("ignored", draw.word({"none", "none", "none", "none", "some", "some", "some", "some",
                                 "most", "all"}));
  draw.set("reduction", draw.word({"mean", "mean", "sum", "none"}));
  if (draw.percent(25)) draw.set("ignore_index", draw.pick<Index>({-1, 0, 1}));
  if (draw.percent(30)) draw.set("label_smoothing", draw.pick({0.1, 0.1, 0.5, 1.0}));
  if (draw.percent(30)) draw.set("softcap", draw.pick({2.0, 15.0, 30.0}));
  if (draw.percent(30)) draw.set("z_loss", draw.pick({1e-4, 1e-2}));
  if (draw.percent(15)) draw.set("out_dtype", draw.descriptor().fields.word("dtype"));
  draw.layouts_with_gradients({"logits"});
  draw.layout("target");
  draw.layout("lse");
  if (draw.descriptor().options.word("reduction") == "none") draw_out_layouts(draw);
}

}  // namespace

Generator cross_entropy_generator() {
  // From Llama 2 and GPT-2 to Gemma 3.
  const Integers vocabularies{32000, 50257, 128256, 151936, 262144};
  return {.draw = draw_cross_entropy,
          .footprint =
              [](const Descriptor& d) {
                return rows_footprint(d, {"B", "T", "V"}, 2);
              },
          .halvable = {{"B"}, {"T"}, {"V"}},
          .axes = {{"T"}, {"V"}},
          .real = row_ladders("T", "V") + ladder("B", 2, 16, "T=1:2 V=8|9:17") +
                  at_and_beside("V", vocabularies, "T=2:5"),
          .landmarks = {"T=133:140 V=32000 sample=false backward=false", "T=257 V=32000",
                        "T=2049 V=32000 backward=false dtype=bf16"},
          .largest = {"T=4096 V=128256", "T=1025 V=262144"},
          .plain = "B=null backward=true",
          .changes = {"label_smoothing=0.1|0", "softcap=15|0", "ignored=some|none"}};
}

}  // namespace kernvet
