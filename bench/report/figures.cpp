// Figures as inline SVG. A backend keeps one colour and one marker shape in all of them.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "bench/report/escape.h"
#include "bench/report/page.h"

namespace kernvet::report {
namespace {

constexpr double kLeft = 50, kRight = 345, kTop = 12, kBottom = 182;

struct Point {
  int backend;
  double x, y;
  std::string label;
};

struct Chart {
  std::string x_label, y_label;
  bool joined;  // each backend's points are a line, and x is a length
  std::vector<Point> points;
};

// 1, 2 or 5 times a power of ten.
double tick_step(double top) {
  const double power = std::pow(10, std::floor(std::log10(top / 4)));
  for (const double factor : {1, 2, 5}) {
    if (top / (factor * power) <= 5) return factor * power;
  }
  return 10 * power;
}

std::string marker(int backend, double x, double y, const std::string& title) {
  constexpr const char* kShapes[] = {"m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", "m-4-4h8v8h-8z",
                                     "m0-5l5 9h-10z", "m0-5l5 5-5 5-5-5z"};
  return fmt::format(R"(<path class="mark c{}" d="M{:.1f} {:.1f}{}"><title>{}</title></path>)",
                     backend % 6, x, y, kShapes[backend % 4], xml_text(title));
}

// x is logarithmic, and y starts at 0.
std::string svg_of(const Chart& chart) {
  const auto [least, most] = std::ranges::minmax(chart.points, {}, &Point::x);
  const double first =
      chart.joined ? std::log10(least.x) - 0.1 : std::floor(std::log10(least.x) - 0.2);
  const double last = chart.joined ? std::log10(most.x) + 0.1 : std::ceil(std::log10(most.x) + 0.2);
  const double highest = 1.1 * std::ranges::max(chart.points, {}, &Point::y).y,
               step = tick_step(highest);
  const int steps = static_cast<int>(std::ceil(highest / step));
  const auto across = [&](double x) {
    return kLeft + (kRight - kLeft) * (std::log10(x) - first) / (last - first);
  };
  const auto up = [&](double y) { return kBottom - (kBottom - kTop) * y / (steps * step); };
  const auto text = [](double x, double y, std::string_view anchor, std::string_view words) {
    return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                       xml_text(words));
  };
  std::string svg;
  for (int i = 0; i <= steps; ++i) {
    svg += fmt::format(R"(<path class="grid" d="M{} {:.1f}H{}"/>)", kLeft, up(i * step), kRight) +
           text(kLeft - 6, up(i * step) + 4, "end", fmt::format("{:g}", i * step));
  }
  std::map<double, std::string> ticks;
  std::map<int, std::map<double, double>> lines;
  for (const Point& point : chart.points) {
    if (!chart.joined) break;
    ticks[point.x] = fmt::format("{}", point.x);
    lines[point.backend][across(point.x)] = up(point.y);
  }
  const int from = static_cast<int>(first), to = static_cast<int>(last);
  for (int power = from; !chart.joined && power <= to; power += 1 + (to - from) / 8)
    ticks[std::pow(10, power)] = fmt::format("1e{}", power);
  for (const auto& [x, label] : ticks) svg += text(across(x), kBottom + 16, "middle", label);
  for (const auto& [backend, corners] : lines) {
    svg += fmt::format(R"(<polyline class="line c{}" points=")", backend % 6);
    for (const auto& [x, y] : corners) svg += fmt::format("{:.1f},{:.1f} ", x, y);
    svg += R"("/>)";
  }
  for (const Point& point : chart.points) {
    svg += marker(point.backend, across(point.x), up(point.y),
                  fmt::format("{} {:.3g} {}", point.label, point.y, chart.y_label));
    svg += text(across(point.x) + 8, up(point.y) + 4, "start", point.label);
  }
  return fmt::format(
      R"svg(<svg viewBox="0 0 360 220" role="img" aria-label="{} against {}">{}{}<g transform="rotate(-90)">{}</g></svg>)svg",
      chart.y_label, chart.x_label, svg, text((kLeft + kRight) / 2, 215, "middle", chart.x_label),
      text(-(kTop + kBottom) / 2, 12, "middle", chart.y_label));
}

int index_of(const Report& report, const SpeedRow& row) {
  return std::ranges::find_if(report.backends,
                              [&](const auto& each) { return each.first == row.backend; }) -
         report.backends.begin();
}

std::vector<Figure> figures_of(const Report& report, const std::map<std::string, Chart>& charts) {
  std::vector<Figure> figures;
  for (const auto& [caption, chart] : charts) {
    Figure& figure = figures.emplace_back(Figure{caption, svg_of(chart)});
    std::map<int, std::string> keys;
    for (const Point& point : chart.points)
      keys[point.backend] = report.backends[point.backend].first;
    for (const auto& [backend, name] : keys)
      figure.legend.emplace_back(
          fmt::format(R"(<svg viewBox="-6 -6 12 12" aria-hidden="true">{}</svg>)",
                      marker(backend, 0, 0, "")),
          name);
  }
  return figures;
}

}  // namespace

std::vector<Figure> length_figures(const Report& report) {
  std::map<std::string, Chart> charts;
  for (const SpeedRow& row : report.speed) {
    if (row.seconds.empty() || row.length == 0) continue;
    Chart& chart =
        charts.try_emplace(row.series, Chart{"sequence length", std::string(row.unit()), true})
            .first->second;
    chart.points.push_back({index_of(report, row), static_cast<double>(row.length), row.rate()});
  }
  return figures_of(report, charts);
}

std::vector<Figure> tradeoff_figures(const Report& report) {
  std::map<std::string, Index> longest;
  for (const SpeedRow& row : report.speed) {
    if (!row.seconds.empty()) longest[row.op] = std::max(longest[row.op], row.length);
  }
  std::map<std::string, Chart> charts;
  for (const SpeedRow& row : report.speed) {
    if (row.seconds.empty() || row.rms == 0 || row.rate() == 0 || row.length != longest[row.op])
      continue;
    const std::string caption =
        row.length == 0 ? row.op : fmt::format("{}, {} tokens", row.op, row.length);
    Chart& chart =
        charts.try_emplace(caption, Chart{"relative RMS error", std::string(row.unit()), false})
            .first->second;
    chart.points.push_back({index_of(report, row), row.rms, row.rate(), row.dtype});
  }
  return figures_of(report, charts);
}

Figure heat_figure(const HeatMap& map) {
  constexpr std::pair<double, const char*> kBands[] = {{0.25, "to 0.25"},
                                                       {1, "to 1"},
                                                       {10, "wrong: to 10"},
                                                       {1e29, "wrong: over 10"},
                                                       {INFINITY, "NaN, Inf or another code"}};
  std::string cells;
  std::size_t columns = 1;
  for (std::size_t r = 0; r < map.cells.size(); ++r) {
    columns = std::max(columns, map.cells[r].size());
    for (std::size_t c = 0; c < map.cells[r].size(); ++c) {
      const auto band =
          std::ranges::find_if(kBands,
                               [&](const auto& each) { return map.cells[r][c] <= each.first; }) -
          kBands;
      cells += fmt::format(R"(<rect class="h{}" x="{}" y="{}" width="1" height="1"/>)", band, c, r);
    }
  }
  Figure figure{
      fmt::format("Error/allowance in {} {}, with the last axis across and the others down. Before "
                  "shrinking: {}",
                  map.output, map.shape, map.descriptor),
      fmt::format(
          R"(<svg class="heat" viewBox="0 0 {} {}" preserveAspectRatio="none" role="img" aria-label="heat map of the errors">{}</svg>)",
          columns, map.cells.size(), cells)};
  for (int band = 0; band < std::ssize(kBands); ++band) {
    figure.legend.emplace_back(
        fmt::format(
            R"(<svg viewBox="0 0 1 1" aria-hidden="true"><rect class="h{}" width="1" height="1"/></svg>)",
            band),
        kBands[band].second);
  }
  return figure;
}

}  // namespace kernvet::report
