// The subcommands, free of argument parsing. Each returns the exit status, or throws InvalidInput
// (bad usage) or Unsupported (nothing checked).
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "optimized/cuda/blocks/tile_plan.h"
#include "properties/registry/case_file.h"
#include "properties/run/run.h"

namespace kernvet::cli {

struct CheckArguments {
  CheckRequest request;
  std::string json, junit;  // files to write
};
Exit check_command(CheckArguments arguments);

struct BatchArguments {
  std::string jobs_file, results_file;
  int jobs = 0;  // at once; 0 stands for the number of cores
  std::string shard;
  std::string job_timeout = "10m";
  std::uint64_t job_memory = 0;  // in bytes; 0 stands for an equal share of the machine's
};
Exit batch_command(const BatchArguments& arguments);

struct VerifyArguments {
  std::vector<std::string> files;
  CaseOverrides overrides;
  bool sample = false;
};
Exit verify_command(const VerifyArguments& arguments);

struct RunArguments {
  std::string file;
  std::string backend = "cpu";
  std::string output;
  CaseOverrides overrides;
  bool extras = false;
  std::string timeout = "1h";
};
Exit run_command(const RunArguments& arguments);

struct FaultsArguments {
  std::vector<std::string> filters;
  std::vector<std::string> dtypes{"bf16"};
  std::string seed;
  Index seeds = 1;
  bool list = false;
  bool quick = false;
  bool own_cases = false;
};
Exit faults_command(const FaultsArguments& arguments);

struct FixturesArguments {
  std::string folder;
  std::vector<std::string> ops, dtypes;
  std::vector<std::string> cases;  // to generate
  std::string model;
  std::vector<std::string> options;  // over the model's
  std::string backend;               // to verify
  std::string timeout = "10m";
};
Exit generate_fixtures_command(const FixturesArguments& arguments);
Exit verify_fixtures_command(const FixturesArguments& arguments);

struct ReportArguments {
  std::string folder;
  std::vector<std::string> items;  // ops, files of check --json, or results of a batch
  std::vector<std::string> backends, dtypes, workloads;
  std::string model, against;
  std::vector<std::string> options;  // over the model's
  std::string seed = "1";
  Index cases = 60;
  std::string budget = "60s";
  std::string timeout = "60s";
  std::string command_line;
};
Exit report_command(const ReportArguments& arguments);

struct TilesArguments {
  std::string gpu = "sm_90";
  std::string dtype = "bf16";
  Index head_dim = 128;
  std::optional<Index> value_dim;
  bool backward = false;
  bool warp_specialized = false;
  cuda::TileRequest request;  // what the fields above do not say
};
Exit tiles_command(const TilesArguments& arguments);

struct EmulateArguments {
  std::vector<std::string> command;
  std::string gpu = "sm_80";
  std::uint64_t seed = 1;
  std::vector<std::string> suppress;
  std::string json;
};
// If nothing was found or lacking, the status is the command's own, whatever that is.
Exit emulate_command(const EmulateArguments& arguments);
// `kernvet --internal-emulated GPU SEED COMMAND...` turns into that command, on the emulated GPU.
// A Python process starts again this way once it knows that it needs one. With
// `--internal-watched` the command is a child, and cannot succeed after a finding.
void become_program_if_asked(int argc, char** argv);

Exit backends_command();

}  // namespace kernvet::cli
