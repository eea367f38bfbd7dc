#include "cli/text.h"

#include <algorithm>
#include <cctype>

#include "reference/spec/checks.h"

namespace kernvet::cli {
namespace {

std::string& stored_program_name() {
  static std::string name = "kernvet";
  return name;
}

}  // namespace

void make_folder(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) reject("cannot make the folder {}: {}", path.string(), error.message());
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

}  // namespace kernvet::cli
