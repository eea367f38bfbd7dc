// One line of progress, which each update overwrites.
#pragma once

#include <functional>
#include <string>

#include "support/clock.h"

namespace kernvet {

class ProgressLine {
 public:
  using Sink = std::function<void(const std::string&)>;

  // The line goes to stderr if that is a terminal. KERNVET_PROGRESS=1 or 0 overrides the choice.
  ProgressLine();
  // The same for another place, which someone is watching or not.
  ProgressLine(bool is_watched, Sink sink);
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { clear(); }

  bool is_on() const { return sink_ != nullptr; }
  void update(const std::string& text);  // shows at most ten a second
  void show(const std::string& text);
  void clear();

 private:
  Sink sink_;              // null if progress is off
  std::size_t shown_ = 0;  // characters
  Clock::time_point next_;
};

}  // namespace kernvet
