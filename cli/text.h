// Small helpers that several commands share.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace kernvet::cli {

void make_folder(const std::filesystem::path& path);  // throws InvalidInput

// Quotes the argument, if a shell would not take it as it is.
std::string for_shell(std::string_view argument);

// How the user started this program, for commands that they can paste.
void set_program_name(std::string name);
const std::string& program_name();

}  // namespace kernvet::cli
