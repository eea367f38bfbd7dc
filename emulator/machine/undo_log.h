// What some memory held before a launch wrote it, so that the launch can be run again.
#pragma once

#include <cstring>
#include <ranges>
#include <vector>

namespace kernvet::cuda::ptx {

class UndoLog {
 public:
  void keep(char* first, int bytes) {
    if (runs_.empty() || runs_.back().end != first) runs_.push_back({first, first});
    runs_.back().end += bytes;
    kept_.insert(kept_.end(), first, first + bytes);
  }

  // Bytes that were kept twice end with the earlier value.
  void restore() {
    for (const auto [begin, end] : std::views::reverse(runs_)) {
      const std::size_t rest = kept_.size() - (end - begin);
      std::memcpy(begin, &kept_[rest], end - begin);
      kept_.resize(rest);
    }
    runs_.clear();
  }

 private:
  struct Run {
    char *begin, *end;
  };

  std::vector<Run> runs_;
  std::vector<char> kept_;
};

}  // namespace kernvet::cuda::ptx
