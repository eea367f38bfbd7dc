// Case files made by other programs, kept beside the checkout in ../shared/cases.
#include "cli/test_support.h"

namespace kernvet::testing {
namespace {

class OutsideCases : public Cli {
 protected:
  void SetUp() override {
    if (!exists(root)) GTEST_SKIP() << root << " is not here";
  }
  std::vector<std::string> files(const char* kind) const {
    std::vector<std::string> quoted;
    for (const auto& entry : std::filesystem::directory_iterator(root / kind)) {
      quoted.push_back("'" + entry.path().string() + "'");
    }
    EXPECT_FALSE(quoted.empty());
    return quoted;
  }

  std::filesystem::path root = KERNVET_SOURCE_DIR "/../shared/cases";
};

TEST_F(OutsideCases, RightOnesPassAsStoredAndOnOurBackends) {
  for (const std::string& file : files("right")) {
    EXPECT_EQ(kernvet("verify " + file), 0) << output;
    for (const char* backend : {"cpu", "reference", "cuda-emulated"}) {
      EXPECT_EQ(kernvet(fmt::format("run {} --backend {} -o ours", file, backend)), 0) << output;
      EXPECT_EQ(kernvet("verify ours"), 0) << file << " on " << backend << "\n" << output;
    }
  }
}

TEST_F(OutsideCases, WrongOnesFail) {
  for (const std::string& file : files("wrong")) EXPECT_EQ(kernvet("verify " + file), 1) << output;
}

}  // namespace
}  // namespace kernvet::testing
