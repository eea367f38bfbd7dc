#include <sys/resource.h>

#include <fstream>

#include "bench/report/results.h"
#include "cli/test_support.h"
#include "fixtures/io/safetensors.h"
#include "properties/registry/case_file.h"
#include "testing/cases.h"

namespace kernvet::testing {
namespace {

constexpr const char* kSmall = "attention Hq=2 Sq=5 Sk=7 D=8 Dv=8 backward=true causal=true";

TEST_F(Cli, CheckPrintsItsCounts) {
  EXPECT_EQ(kernvet("check attention --cases 12 --seed 3 --dtype bf16"), 0);
  EXPECT_THAT(
      output,
      HasSubstr(
          "seed 3\nPASS attention: 12 cases run, 0 skipped, 0 weak; largest error/allowance 0."));
  EXPECT_EQ(kernvet("check attention --budget 200ms"), 0);
  EXPECT_EQ(kernvet(fmt::format("check --backend reference --case '{}'", kSmall)), 0);
}

TEST_F(Cli, AFailureIsShrunkExplainedSavedAndReplayed) {
  EXPECT_EQ(kernvet("check --backend fault:attention.window_too_wide --seed 1"), 1);
  const std::string report = output;
  for (const char* part : {"shrunk in", "worst is out[", ", exact ", ", allowed ±",
                           "cause:  window off by one", "passes: without window"}) {
    EXPECT_THAT(report, HasSubstr(part));
  }
  const auto rest_of_line = [&](const std::string& label) {
    const std::size_t start = report.find(label) + label.size();
    return report.substr(start, report.find('\n', start) - start);
  };
  EXPECT_EQ(kernvet(rest_of_line(std::string("replay: ") + KERNVET_EXECUTABLE)), 1);
  EXPECT_THAT(output, HasSubstr(rest_of_line("worst is ")));
  EXPECT_EQ(kernvet("verify " + rest_of_line("saved: ")), 1);
  EXPECT_THAT(output, HasSubstr(rest_of_line("worst is ")));
}

TEST_F(Cli, StartsTheWorkerThatTheEnvironmentNames) {
  std::ofstream(folder / "wrapper")
      << fmt::format("#!/bin/sh\necho wrapped\nexec '{}' \"$@\"\n", KERNVET_EXECUTABLE);
  std::filesystem::permissions(folder / "wrapper", std::filesystem::perms::owner_all);
  setenv("KERNVET_WORKER", "./wrapper", 1);
  EXPECT_EQ(kernvet("check swiglu --cases 5 --seed 1"), 0);
  EXPECT_THAT(output, HasSubstr("wrapped"));
  setenv("KERNVET_WORKER", "./missing", 1);
  EXPECT_EQ(kernvet("check swiglu --cases 5 --seed 1"), 2);
  EXPECT_THAT(output, HasSubstr("cannot run ./missing"));
  unsetenv("KERNVET_WORKER");
}

TEST_F(Cli, TilesPrintsAPlanOrRefusesIt) {
  EXPECT_EQ(kernvet("tiles --gpu sm_90 --head-dim 128 --warp-specialized"), 0);
  EXPECT_THAT(output, HasSubstr("kernel         built"));
  EXPECT_EQ(kernvet("tiles --gpu sm_90 --head-dim 128 --warp-specialized --bn 32"), 0);
  EXPECT_THAT(output, HasSubstr("no kernel runs this plan"));
  EXPECT_EQ(kernvet("tiles --gpu sm_89 --head-dim 256 --stages 3"), 2);
  EXPECT_THAT(output, HasSubstr("131072 bytes of shared memory (limit 101376)"));
}

TEST_F(Cli, FaultsScoresTheUsualPracticeToo) {
  EXPECT_EQ(kernvet("faults rmsnorm.out_truncated --seed 1"), 0);
  EXPECT_THAT(output, HasSubstr("caught rmsnorm.out_truncated (bf16) after"));
  EXPECT_THAT(output, ::testing::ContainsRegex("nmse +0 of 1"));
  EXPECT_EQ(kernvet("faults no_such_fault"), 2);
}

TEST_F(Cli, LargeCasesFitInTwoGibibytes) {
  EXPECT_EQ(kernvet("check --large --cases 4 --seed 1"), 0) << output;
  rusage usage{};
  getrusage(RUSAGE_CHILDREN, &usage);
  EXPECT_LT(usage.ru_maxrss, 2 << 20);  // in KiB
}

TEST_F(Cli, NothingCheckedIsNotAPass) {
  EXPECT_EQ(kernvet("check attention --cases 0"), 3);
  EXPECT_EQ(kernvet("check attention --cases 3 --dtype f64"), 3);
  EXPECT_THAT(output, HasSubstr("skipped 3: attention: the kernels take f32, f16 and bf16"));
  EXPECT_EQ(kernvet("check --backend cuda"), 3);
  write_case(folder / "inputs", inputs_of(kSmall));
  EXPECT_EQ(kernvet("verify inputs"), 3);
  EXPECT_THAT(output, HasSubstr("holds no output"));
}

TEST_F(Cli, BadUsageNamesTheCause) {
  const std::map<std::string, std::string> messages{
      {"", "Usage"},
      {"chekc", "chekc"},
      {"check atention", "the nearest is 'attention'"},
      {"check --backend cpuu", "the nearest is 'cpu'"},
      {"check --dtype fp16", "the nearest is 'f16'"},
      {"check --budget soon", "--budget is 'soon'"},
      {"check --seed -1", "--seed is '-1'"},
      {"check --cases -1", "--cases is -1"},
      {"check --option casual=true", "the nearest is 'causal'"},
      {"check --case 'attention Hq=3 Hkv=2'", "not a multiple"},
      {"verify missing", "missing: cannot open the file"},
      {"verify .", "it is a folder"}};
  for (const auto& [arguments, message] : messages) {
    EXPECT_EQ(kernvet(arguments), 2) << arguments;
    EXPECT_THAT(output, HasSubstr(message));
  }
}

TEST_F(Cli, RunKeepsEverythingButTheOutputs) {
  Case given = inputs_of(kSmall);
  given.tensors["out"] = Tensor::zeros(DType::f64, given["q"].shape);
  write_case(folder / "a", given, {{{"author", "me"}}, {{"biass", doubles({1}, {4})}}});
  EXPECT_EQ(kernvet("verify a"), 1);
  EXPECT_THAT(output, HasSubstr("unknown tensor 'biass' is ignored; the nearest name is 'bias'"));
  EXPECT_THAT(output, HasSubstr("absent, so not judged: lse, d_q, d_k, d_v"));
  EXPECT_EQ(kernvet("run a --backend cpu -o a"), 0);
  EXPECT_EQ(kernvet("verify a"), 0);
  const CaseFile written = read_case(folder / "a");
  EXPECT_EQ(written.contents.options.to_json(), given.options.to_json());
  EXPECT_EQ(bits_of(written.contents["q"]), bits_of(given["q"]));
  EXPECT_EQ(written.others.metadata.at("author"), "me");
  EXPECT_TRUE(written.others.tensors.contains("biass"));
}

TEST_F(Cli, RunSaysWhenItDoesNotRepeatTheSavedCase) {
  for (const std::string more : {"", " strides.q=padded", " requires_grad=q"}) {
    write_case(folder / "a", inputs_of(kSmall), {{{"descriptor", "attention" + more}}});
    EXPECT_EQ(kernvet("run a --backend cpu -o b"), 0);
    EXPECT_EQ(output.find("use its replay line") == std::string::npos, more.empty());
  }
}

TEST_F(Cli, RunLeavesNoFileOnBadInput) {
  write_case(folder / "a", inputs_of(kSmall));
  EXPECT_EQ(kernvet("run a -o b --option dropout_p=1.5"), 2);
  EXPECT_THAT(output, HasSubstr("dropout_p is 1.5"));
  EXPECT_FALSE(std::filesystem::exists(folder / "b"));
  EXPECT_EQ(kernvet("run a -o no/such/folder"), 2);
}

TEST_F(Cli, VerifyTakesAFileWithoutMetadata) {
  io::write_safetensors(folder / "dump", {.tensors = on_cpu(inputs_of(kSmall)).tensors});
  EXPECT_EQ(kernvet("verify dump"), 2);
  EXPECT_THAT(output, HasSubstr("--op"));
  EXPECT_EQ(kernvet("verify --op attention dump"), 1);
  EXPECT_EQ(kernvet("verify --op attention --option causal=true dump"), 0);
}

TEST_F(Cli, VerifyRefusesALaterFormat) {
  io::write_safetensors(folder / "a", {{{"kernvet", "3"}, {"op", "attention"}}, {}});
  EXPECT_EQ(kernvet("verify a"), 2);
  EXPECT_THAT(output, HasSubstr("format version '3'"));
}

TEST_F(Cli, BackendsSaysWhatCannotRun) {
  EXPECT_EQ(kernvet("backends"), 0);
  EXPECT_THAT(output, ::testing::ContainsRegex("cpu +available"));
  EXPECT_THAT(output, ::testing::ContainsRegex("cuda +unavailable"));
}

TEST(Report, FlagsARatioThatIsWithinTheNoise) {
  const report::SpeedRow noisy{.seconds = {0.8, 0.9, 1.0, 1.1, 1.2}};
  const report::SpeedRow steady{.seconds = {0.99, 0.99, 1.0, 1.01, 1.01}};
  const report::SpeedRow slower{.seconds = {1.09, 1.09, 1.1, 1.11, 1.11}};
  EXPECT_TRUE(slower.is_within_noise_of(noisy));
  EXPECT_FALSE(slower.is_within_noise_of(steady));
}

}  // namespace
}  // namespace kernvet::testing
