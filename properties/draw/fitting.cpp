#include "properties/draw/fitting.h"

#include <algorithm>

#include "properties/draw/generator.h"
#include "properties/op/op.h"

namespace kernvet {
namespace {

constexpr double kWorkPerElement = 100;
constexpr double kMostPlainElements = 1 << 16;    // Drawing more values one by one is slow.
constexpr double kMostStridedElements = 1 << 24;  // gaps and copies multiply the memory
constexpr double kMostBackwardBytes = 2e9;

Footprint footprint_of(const Descriptor& descriptor) {
  return generator_of(*descriptor.op).footprint(descriptor);
}

// A size that is a multiple of another stays one, and an even size stays even.
std::vector<std::pair<std::string_view, Index>> halving(const Draw& draw, const Halvable& each) {
  const auto half = [](Index size) {
    return size > 2 && size % 2 == 0 ? (size + 2) / 4 * 2 : (size + 1) / 2;
  };
  if (draw.is_pinned(each.size) || draw.descriptor().fields.is_default(each.size)) return {};
  const Index size = draw.size(each.size);
  if (size <= each.least) return {};
  if (each.multiple_of.empty()) return {{each.size, half(size)}};
  const Index unit = draw.size(each.multiple_of), times = std::max<Index>(size / unit, 1);
  if (unit == 1 || draw.is_pinned(each.multiple_of)) return {{each.size, half(times) * unit}};
  return {{each.size, times * half(unit)}, {each.multiple_of, half(unit)}};
}

}  // namespace

double work_of(const Descriptor& descriptor) {
  const Footprint footprint = footprint_of(descriptor);
  return kWorkPerElement * footprint.elements + footprint.products;
}

Effort effort_of(const Descriptor& descriptor) {
  // The inputs are held twice: as drawn, and where the kernel reads them. A reference that does not
  // work in pieces holds every element several times over, in float64.
  const double per_element = descriptor.op->pieces == nullptr
                                 ? 72
                                 : 2.0 * static_cast<double>(size_of(descriptor.dtype()));
  const bool sampled =
      descriptor.fields.flag("sample") ||
      (descriptor.options.knows("sample_rows") && !descriptor.options.is_default("sample_rows"));
  // Judging a sample is cheap, so a sampled case takes about as long as a fast CPU kernel does.
  const Footprint footprint = footprint_of(descriptor);
  return {.seconds = work_of(descriptor) * (sampled ? 0.02e-9 : 1e-9),
          .bytes = footprint.bytes + footprint.elements * per_element};
}

void halve_to_fit(Draw& draw, double most_work) {
  while (work_of(draw.descriptor()) > most_work) {
    std::vector<std::pair<std::string_view, Index>> best;
    for (const Halvable& each : generator_of(*draw.descriptor().op).halvable) {
      const auto halved = halving(draw, each);
      const Descriptor smaller = draw.after_setting(halved);
      if (!halved.empty() && work_of(smaller) < 0.8 * work_of(draw.descriptor()) &&
          (best.empty() || halved[0].second > best[0].second)) {
        best = halved;
      }
    }
    if (best.empty()) return;
    for (const auto& [name, size] : best) draw.set(name, size);
  }
}

void make_affordable(Draw& draw, double most_whole_work) {
  const Descriptor& d = draw.descriptor();
  if (work_of(d) <= most_whole_work || d.op->pieces == nullptr || generator_of(*d.op).plan) return;
  draw.set("sample", true);
  if (const auto lighten = generator_of(*d.op).lighten) lighten(draw);
  // Every relation but `repeat` runs the whole reference for each of its calls, which is too slow
  // here.
  if (d.fields.word("relation") != "repeat" || work_of(d) > kSmallWork / 4) draw.reset("relation");
  if (!draw.limits().large && effort_of(d).bytes > kMostBackwardBytes) draw.reset("backward");
  const double elements = footprint_of(d).elements;
  if (elements > kMostStridedElements) draw.make_dense();
  if (elements > kMostPlainElements * (d.family() == "normal" || d.family() == "offset" ? 1 : 128))
    draw.set("values", d.family() == "offset" ? "bulk_offset" : "bulk");
}

}  // namespace kernvet
