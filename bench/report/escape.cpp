#include "bench/report/escape.h"

#include <utf8.h>

namespace kernvet::report {
namespace {

// Valid UTF-8 that XML can hold.
std::string printable(std::string_view text) {
  std::string valid = utf8::replace_invalid(text);
  for (char& letter : valid) {
    if (static_cast<unsigned char>(letter) < ' ' && letter != '\n' && letter != '\t') letter = '?';
  }
  for (const char* banned : {"\uFFFE", "\uFFFF"}) {
    for (auto at = valid.find(banned); at != std::string::npos; at = valid.find(banned, at))
      valid.replace(at, 3, "?");
  }
  return valid;
}

}  // namespace

std::string xml_text(std::string_view text) {
  std::string escaped;
  for (const char letter : printable(text)) {
    switch (letter) {
      case '&': escaped += "&amp;"; break;
      case '<': escaped += "&lt;"; break;
      case '>': escaped += "&gt;"; break;
      case '"': escaped += "&quot;"; break;
      default: escaped += letter;
    }
  }
  return escaped;
}

std::string markdown_text(std::string_view text) {
  std::string escaped;
  for (const char letter : xml_text(text)) {
    if (std::string_view("\\`*_[]|#~$").find(letter) != std::string_view::npos) escaped += '\\';
    escaped += letter == '\n' ? ' ' : letter;
  }
  return escaped;
}

}  // namespace kernvet::report
