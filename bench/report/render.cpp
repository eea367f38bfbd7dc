#include <fmt/core.h>

#include "bench/report/escape.h"
#include "bench/report/page.h"

namespace kernvet::report {
namespace {

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>kernvet report</title>
<style>
:root { color-scheme: light dark; --paper: #fff; --ink: #1c2128; --faint: #57606a; --rule: #d8dee4; --shade: #f4f6f8;
  --passed: #166b34; --failed: #b3261e; --incomplete: #8a5a00 }
@media (prefers-color-scheme: dark) { :root { --paper: #12161c; --ink: #e6edf3; --faint: #9ea7b3; --rule: #343b45;
  --shade: #1b212a; --passed: #63d083; --failed: #ff8a80; --incomplete: #e8b84a } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper); max-width: 1100px;
  margin: 0 auto; padding: 16px; overflow-wrap: anywhere }
header { border-left: 6px solid; padding: 10px 16px; background: var(--shade) }
h1 { font-size: 1.45em; margin: 0 }  h2 { font-size: 1.15em; margin: 1.8em 0 .4em }
header ul { color: var(--ink); list-style: none; margin: .4em 0 0; padding: 0 }
.passed { color: var(--passed) }  .failed { color: var(--failed) }  .incomplete { color: var(--incomplete) }
p, figcaption { color: var(--faint); margin: .3em 0 }  figcaption { font-size: 13px }
pre { background: var(--shade); padding: 10px; white-space: pre-wrap; font-size: 13px }
.figures { display: flex; flex-wrap: wrap; gap: 16px; margin: 12px 0 }
figure { margin: 0; flex: 1 1 300px; max-width: 520px }  figure:only-child { max-width: 640px }
figure > svg { width: 100%; display: block }  .heat { height: 220px; shape-rendering: crispEdges }
.legend { display: flex; flex-wrap: wrap; gap: 0 14px; font-size: 13px }  .legend svg { width: 12px; margin-right: 4px }
text { font-size: 11px; fill: var(--faint) }  .grid { stroke: var(--rule) }
.mark { fill: currentColor }  .line { fill: none; stroke: currentColor; stroke-width: 2 }
.c0 { color: #1f7ac4 }  .c1 { color: #e07b00 }  .c2 { color: #009e73 }  .c3 { color: #c05c9c }  .c4 { color: #8c6d31 }  .c5 { color: #888 }
.h0 { fill: #e3ebf3 }  .h1 { fill: #a9c4de }  .h2 { fill: #f5a25d }  .h3 { fill: #c62828 }  .h4 { fill: #5b1a74 }
.scroll { overflow-x: auto }  summary { cursor: pointer; padding: 4px 0 }
table { border-collapse: collapse; width: 100%; font-size: 13px; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { text-align: left; padding: 4px 8px; border-bottom: 1px solid var(--rule); vertical-align: top }
.number { text-align: right }  td.number { white-space: nowrap }  td.long { min-width: 9em; overflow-wrap: anywhere }
td.group { background: var(--shade); color: var(--faint) }
</style>
)";

std::string html_of(const Table& table) {
  const int columns = std::ssize(table.header);
  const auto row_of = [&](const std::vector<std::string>& cells, std::string_view tag) {
    std::string html = "<tr>";
    for (int i = 0; i < std::ssize(cells); ++i) {
      // A short row ends in a remark.
      const int span = i + 1 == std::ssize(cells) ? columns - i : 1;
      const std::string_view kind = cells.size() == 1                      ? "group"
                                    : span == 1 && i >= table.text_columns ? "number"
                                    : cells[i] == "FAIL"                   ? "failed"
                                    : cells[i] == "PASS"                   ? "passed"
                                    : cells[i].size() > 24                 ? "long"
                                                                           : "";
      html += fmt::format(R"(<{0} class="{1}" colspan="{2}">{3}</{0}>)", tag, kind, span,
                          xml_text(cells[i]));
    }
    return html + "</tr>\n";
  };
  std::string html = R"(<div class="scroll" tabindex="0"><table>)" + row_of(table.header, "th");
  for (const auto& cells : table.rows) html += row_of(cells, "td");
  html += "</table></div>\n";
  return table.fold.empty() ? html
                            : fmt::format("<details><summary>{}</summary>{}</details>\n",
                                          xml_text(table.fold), html);
}

std::string html_of(const Figure& figure) {
  std::string keys;
  for (const auto& [svg, name] : figure.legend)
    keys += fmt::format("<span>{}{}</span>", svg, xml_text(name));
  return fmt::format(
      R"(<figure><figcaption>{}</figcaption>{}<div class="legend">{}</div></figure>)",
      xml_text(figure.caption), figure.svg, keys);
}

std::string markdown_of(const Table& table) {
  const auto row_of = [](const std::vector<std::string>& cells) {
    std::string line = "|";
    for (const std::string& cell : cells) line += fmt::format(" {} |", markdown_text(cell));
    return line + "\n";
  };
  std::string text =
      (table.fold.empty() ? "" : fmt::format("### {}\n\n", markdown_text(table.fold))) +
      row_of(table.header) + "|";
  for (int i = 0; i < std::ssize(table.header); ++i)
    text += i < table.text_columns ? "---|" : "--:|";
  text += "\n";
  for (const auto& cells : table.rows) text += row_of(cells);
  return text + "\n";
}

}  // namespace

std::string html_of(const Page& page) {
  constexpr const char* kClasses[] = {"passed", "failed", "incomplete"};
  std::string html = fmt::format(R"({}<header class="{}"><h1>{}</h1><ul>)", kHead,
                                 kClasses[static_cast<int>(page.outcome)], xml_text(page.verdict));
  for (const std::string& line : page.summary) html += fmt::format("<li>{}</li>", xml_text(line));
  html += "</ul></header>\n";
  for (const Section& section : page.sections) {
    html += fmt::format("<h2>{}</h2>\n", xml_text(section.title));
    for (const std::string& paragraph : section.paragraphs)
      html += fmt::format("<p>{}</p>\n", xml_text(paragraph));
    if (!section.listing.empty()) html += fmt::format("<pre>{}</pre>\n", xml_text(section.listing));
    std::string figures;
    for (const Figure& figure : section.figures) figures += html_of(figure);
    if (!figures.empty()) html += fmt::format("<div class=\"figures\">{}</div>\n", figures);
    for (const Table& table : section.tables) html += html_of(table);
  }
  return html + "</html>\n";
}

std::string markdown_of(const Page& page) {
  std::string text = fmt::format("# {}\n\n", markdown_text(page.verdict));
  for (const std::string& line : page.summary) text += fmt::format("- {}\n", markdown_text(line));
  text += "\n";
  for (const Section& section : page.sections) {
    if (section.tables.empty() && section.listing.empty()) continue;
    text += fmt::format("## {}\n\n", markdown_text(section.title));
    for (const std::string& paragraph : section.paragraphs)
      text += markdown_text(paragraph) + "\n\n";
    for (const std::string_view line : split(section.listing, "\n"))
      text += fmt::format("- {}\n", markdown_text(line));
    if (!section.listing.empty()) text += "\n";
    for (const Table& table : section.tables) text += markdown_of(table);
  }
  return text;
}

}  // namespace kernvet::report
