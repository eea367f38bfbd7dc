#include "cli/shard.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "properties/run/request.h"

namespace kernvet::cli {
namespace {

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

// The shell of `srun --pty` is task 0 of its step, and nobody runs this command in the other tasks.
// What a later srun starts from that shell inherits the port, but is a task itself.
bool started_from_slurm_shell() {
  const char* task = std::getenv("SLURM_TASK_PID");
  return is_set("SLURM_PTY_PORT") && (task == nullptr || task != std::to_string(getpid()));
}

struct Launcher {
  const char *rank, *size;
  bool applies;
};

std::vector<Launcher> launchers() {
  const bool in_shell = started_from_slurm_shell();
  // srun sets PMI's variables too; only MPICH's mpirun adds MPI_LOCALRANKID.
  // Not SLURM_NTASKS: a batch script has that too, and is a single process.
  return {{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", true},
          {"PMI_RANK", "PMI_SIZE", !in_shell || is_set("MPI_LOCALRANKID")},
          {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", !in_shell}};
}

}  // namespace

Shard launcher_shard() {
  for (const auto& [rank, size, applies] : launchers()) {
    if (applies && is_set(rank) && is_set(size))
      return parse_shard(fmt::format("{}/{}", std::getenv(rank), std::getenv(size)));
  }
  return {};
}

void hide_launcher() {
  for (const Launcher& launcher : launchers()) unsetenv(launcher.rank);
}

std::string path_for(const Shard& shard, const std::string& path) {
  if (path.empty()) return path;
  std::filesystem::path own = path;
  return own.replace_extension(
      fmt::format("{}-of-{}{}", shard.index, shard.count, own.extension().string()));
}

}  // namespace kernvet::cli
