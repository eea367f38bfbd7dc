#include "cli/shard.h"

#include <charconv>
#include <cstdlib>
#include <filesystem>

#include "reference/spec/checks.h"

namespace kernvet::cli {

Shard parse_shard(std::string_view text) {
  const auto number = [](std::string_view digits) {
    Index value = -1;
    const char* end = digits.data() + digits.size();
    return std::from_chars(digits.data(), end, value).ptr == end ? value : -1;
  };
  const std::size_t slash = text.find('/');
  const Shard shard{number(text.substr(0, slash)),
                    slash == std::string_view::npos ? 0 : number(text.substr(slash + 1))};
  if (shard.index < 0 || shard.index >= shard.count || shard.count > Shard::kMost)
    reject("the shard is {}, expected I/N with I from 0 to N - 1, such as 0/4", in_quotes(text));
  return shard;
}

Shard launcher_shard() {
  // Not SLURM_NTASKS: a batch script has that too, and is a single process.
  constexpr std::pair<const char*, const char*> kVariables[] = {
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
      {"PMI_RANK", "PMI_SIZE"},
      {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};
  for (const auto& [rank, size] : kVariables) {
    if (std::getenv(rank) != nullptr && std::getenv(size) != nullptr)
      return parse_shard(fmt::format("{}/{}", std::getenv(rank), std::getenv(size)));
  }
  return {};
}

std::string path_for(const Shard& shard, const std::string& path) {
  if (path.empty()) return path;
  std::filesystem::path own = path;
  return own.replace_extension(
      fmt::format("{}-of-{}{}", shard.index, shard.count, own.extension().string()));
}

}  // namespace kernvet::cli
