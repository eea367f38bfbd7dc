#pragma once

#include <fmt/core.h>
#include <sys/wait.h>

#include "testing/helpers.h"

namespace kernvet::testing {

// Runs the real executable, in a folder of its own.
class Cli : public ::testing::Test {
 protected:
  int kernvet(const std::string& arguments) {
    const int status =  // NOLINTNEXTLINE(bugprone-command-processor): tests write shell arguments
        std::system(fmt::format("cd '{}' && '{}' {} >output.txt 2>&1", folder.path().string(),
                                KERNVET_EXECUTABLE, arguments)
                        .c_str());
    output = contents_of(folder / "output.txt");
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  TemporaryFolder folder;
  std::string output;
};

}  // namespace kernvet::testing
