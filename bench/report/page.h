// What the report says, before it is HTML or Markdown. Every string but a figure's SVG is plain
// text.
#pragma once

#include "bench/report/results.h"

namespace kernvet::report {

struct Table {
  std::vector<std::string> header;
  std::vector<std::vector<std::string>> rows;  // one of a single cell heads those below it
  int text_columns = 1;                        // the rest are numbers
  std::string fold;                            // if set, the table starts closed under this label
};

struct Figure {
  std::string caption, svg;
  std::vector<std::pair<std::string, std::string>> legend;  // a key's SVG, and its name
};

struct Section {
  std::string title;
  std::vector<std::string> paragraphs;
  std::string listing;
  std::vector<Figure> figures;
  std::vector<Table> tables;
};

struct Page {
  Outcome outcome;
  std::string verdict;
  std::vector<std::string> summary;
  std::vector<Section> sections;
};

Page page_of(const Report& report);
std::string html_of(const Page& page);  // one file, with no script and nothing to fetch
std::string markdown_of(const Page& page);

std::vector<Figure> length_figures(const Report& report);
std::vector<Figure> tradeoff_figures(const Report& report);
Figure heat_figure(const HeatMap& map);

}  // namespace kernvet::report
