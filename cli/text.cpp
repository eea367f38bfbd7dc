#include "cli/text.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdio>
#include <map>
#include <random>

#include <cstdlib>
#include "reference/spec/checks.h"
#include "support/duration.h"
#include "support/names.h"

namespace kernvet::cli {
namespace {

std::string& stored_program_name() {
  static std::string name = "kernvet";
  return name;
}

bool speaks_python = false;

}  // namespace

Seconds parse_duration(std::string_view flag, std::string_view text) {
  return duration_in(setting(flag), text);
}

std::uint64_t parse_seed(std::string_view text) {
  if (text.empty()) return std::random_device()() % 1'000'000'000;
  std::uint64_t seed = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seed);
  if (error != std::errc() || end != text.data() + text.size()) {
    reject("{} is {}, expected an integer from 0 to 2^64 - 1", setting("--seed"), in_quotes(text));
  }
  return seed;
}

std::vector<const Op*> parse_ops(const std::vector<std::string>& names) {
  std::vector<const Op*> ops;
  for (const std::string& name : names) {
    if (std::ranges::count(ops, &op_named(name)) == 0) ops.push_back(&op_named(name));
  }
  return ops;
}

std::vector<DType> parse_dtypes(const std::vector<std::string>& names) {
  std::vector<DType> dtypes;
  for (const std::string& name : names) {
    const std::optional<DType> dtype = dtype_named(name);
    if (!dtype || !(is_float(*dtype) || is_code(*dtype)))
      reject_unknown("dtype", name,
                     {"f32", "f16", "bf16", "f64", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e2m1"});
    dtypes.push_back(*dtype);
  }
  return dtypes;
}

void make_folder(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) reject("cannot make the folder {}: {}", path.string(), error.message());
}

std::string describe_skips(const std::map<std::string, Index>& counts) {
  constexpr std::size_t kMostReasons = 3;
  std::vector<std::pair<Index, std::string>> reasons;
  reasons.reserve(counts.size());
  for (const auto& [reason, count] : counts) reasons.emplace_back(-count, reason);
  std::ranges::sort(reasons);
  reasons.resize(std::min(reasons.size(), kMostReasons));
  std::string text;
  for (const auto& [count, reason] : reasons)
    text += fmt::format("  skipped {}: {}\n", -count, reason);
  return text;
}

std::string counted(Index count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string for_shell(std::string_view argument) {
  const auto plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("./:_-=+,").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  if (!argument.empty() && std::ranges::all_of(argument, plain)) return std::string(argument);
  std::string text = "'";
  for (const char letter : argument) text += letter == '\'' ? "'\\''" : std::string(1, letter);
  return text + "'";
}

void set_program_name(std::string name) { stored_program_name() = std::move(name); }

const std::string& program_name() { return stored_program_name(); }

void speak_python() { speaks_python = true; }

bool is_for_python() { return speaks_python; }

std::string setting(std::string_view flag) {
  std::string name(speaks_python ? flag.substr(2) : flag);
  if (speaks_python) std::ranges::replace(name, '-', '_');
  return name;
}

ProgressLine::ProgressLine() {
  const char* asked = std::getenv("KERNVET_PROGRESS");
  enabled_ = asked != nullptr ? std::string_view(asked) == "1" : isatty(STDERR_FILENO) != 0;
}

void ProgressLine::update(const std::string& text) {
  if (Clock::now() >= next_) show(text);
}

void ProgressLine::show(const std::string& text) {
  if (!enabled_) return;
  fmt::print(stderr, "\r{:<{}}", text, shown_);  // a notebook knows no escape sequences
  shown_ = text.size();
  next_ = after(Seconds(0.1));
}

void ProgressLine::clear() {
  if (shown_ > 0) fmt::print(stderr, "\r{:<{}}\r", "", shown_);
  shown_ = 0;
}

}  // namespace kernvet::cli
