#pragma once

#include <string>

#include "properties/run/check.h"

namespace kernvet::cli {

// This process's rank under mpirun or srun; the whole run if there is none.
Shard launcher_shard();
// The checks that this process starts from now on are whole runs.
void hide_launcher();

// "results.json" becomes "results.2-of-8.json". An empty path stays empty.
std::string path_for(const Shard& shard, const std::string& path);

}  // namespace kernvet::cli
