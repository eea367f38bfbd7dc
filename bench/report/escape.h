// Names and messages from users stay text, whatever bytes they hold.
#pragma once

#include <string>
#include <string_view>

namespace kernvet::report {

// For XML and HTML, between tags or in quotes.
std::string xml_text(std::string_view text);
// For one line of Markdown, also inside a table.
std::string markdown_text(std::string_view text);

}  // namespace kernvet::report
