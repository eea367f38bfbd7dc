// Small pieces of reading arguments and of talking to a terminal.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "properties/op/op.h"
#include "properties/worker/channel.h"

namespace kernvet::cli {

// 90, 90s, 500ms, 5m or 1h. These throw InvalidInput, naming the flag.
Seconds parse_duration(std::string_view flag, std::string_view text);
std::uint64_t parse_seed(std::string_view text);  // a random one if the text is empty

std::vector<const Op*> parse_ops(const std::vector<std::string>& names);
std::vector<DType> parse_dtypes(const std::vector<std::string>& names);
void make_folder(const std::filesystem::path& path);

std::string describe_skips(const std::map<std::string, Index>& counts);  // the commonest few
std::string counted(Index count, std::string_view noun);                 // "1 case", "2 cases"
std::string for_shell(std::string_view argument);

// How the user started this program, for commands that they can paste.
void set_program_name(std::string name);
const std::string& program_name();

// A flag as the user knows it: for kernvet.check, --shrink-budget is shrink_budget.
void speak_python();
bool is_for_python();
std::string setting(std::string_view flag);

// One line on stderr that each update replaces. Silent unless stderr is a terminal, or
// KERNVET_PROGRESS is 1.
class ProgressLine {
 public:
  ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { clear(); }

  void update(const std::string& text);  // at most ten times a second
  void show(const std::string& text);
  void clear();

 private:
  bool enabled_;
  std::size_t shown_ = 0;  // characters
  Clock::time_point next_;
};

}  // namespace kernvet::cli
