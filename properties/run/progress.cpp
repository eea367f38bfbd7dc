#include "properties/run/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>

namespace kernvet {

ProgressLine::ProgressLine()
    : ProgressLine(isatty(STDERR_FILENO) != 0,
                   [](const std::string& text) { std::fputs(text.c_str(), stderr); }) {}

ProgressLine::ProgressLine(bool is_watched, Sink sink) {
  const char* asked = std::getenv("KERNVET_PROGRESS");
  if (asked != nullptr ? std::string_view(asked) == "1" : is_watched) sink_ = std::move(sink);
}

void ProgressLine::update(const std::string& text) {
  if (Clock::now() >= next_) show(text);
}

void ProgressLine::show(const std::string& text) {
  if (!sink_) return;
  sink_(fmt::format("\r{:<{}}", text, shown_));  // a notebook knows no escape sequences
  shown_ = text.size();
  next_ = after(Seconds(0.1));
}

void ProgressLine::clear() {
  if (shown_ > 0) sink_("\r" + std::string(shown_, ' ') + "\r");
  shown_ = 0;
}

}  // namespace kernvet
