#include <fmt/core.h>
#include <malloc.h>

#include <CLI/CLI.hpp>

#include <cstdlib>
#include <functional>

#include "cli/commands.h"
#include "cli/running_job.h"
#include "cli/text.h"
#include "properties/faults/catalogue.h"
#include "properties/run/own_ops.h"
#include "properties/run/remote.h"
#include "properties/worker/fork_server.h"
#include "properties/worker/worker.h"
#include "reference/spec/checks.h"
#include "support/error.h"
#include "support/gpu.h"

namespace kernvet::cli {
namespace {

constexpr const char* kBackendHelp =
    "A name from `kernvet backends`, LIB.so, FILE.cu, or FILE.py:FUNC";
constexpr const char* kFooter =
    "Exit status: 0 all passed; 1 a wrong result, crash or hang of the kernel;\n"
    "2 bad usage or a bad file; 3 nothing could be checked.";

// One value each time that the flag is given.
CLI::Option* add_repeated(CLI::App& command, const std::string& flag, std::vector<std::string>& to,
                          const std::string& type, const std::string& help) {
  return command.add_option(flag, to, help)->type_name(type)->allow_extra_args(false);
}

void add_suppress(CLI::App& command, std::vector<std::string>& to) {
  add_repeated(command, "--suppress", to, "FILE:LINE",
               "Passes over the emulator's findings at this line of your source, and counts them");
}

// The autotuners are in Python, which reads the number from a variable.
void add_autotune(CLI::App& command, const std::string& usually) {
  command
      .add_option_function<int>(
          "--autotune",
          [](int most) { setenv("KERNVET_AUTOTUNE", std::to_string(most).c_str(), 1); },
          "Tries at most this many configurations of each autotuner (default: " + usually + ")")
      ->type_name("N")
      ->check(CLI::Range(1, 1 << 20).description(""));
}

void add_overrides(CLI::App& command, CaseOverrides& overrides) {
  add_repeated(command, "--dtype", overrides.dtypes, "[NAME=]T",
               "The type of tensors saved as raw bits, such as bf16");
  command.add_option("--op", overrides.op,
                     "The op, for a file without kernvet's metadata; or your own, as FILE.py:OP");
  add_repeated(command, "--option", overrides.options, "KEY=JSON", "Sets one of the op's options");
}

void add_timeout(CLI::App& command, std::string& to) {
  command.add_option("--timeout", to, "A kernel call that takes longer has hung")
      ->type_name("TIME")
      ->capture_default_str();
}

CLI::Option* add_dtypes(CLI::App& command, std::vector<std::string>& to) {
  return add_repeated(command, "--dtype", to, "T", "Only these types: f32, f16, bf16, e4m3, ...")
      ->delimiter(',');
}

CLI::Option* add_model(CLI::App& command, std::string& to) {
  return command.add_option("--model", to, "Takes sizes from a Hugging Face config.json")
      ->type_name("FILE");
}

void add_model_with_options(CLI::App& command, std::string& model,
                            std::vector<std::string>& options) {
  add_repeated(command, "--option", options, "KEY=VALUE",
               "Supplies or replaces one of the model's sizes, or of your own op's");
  add_model(command, model);
}

CLI::App* add_check(CLI::App& app, CheckArguments& arguments) {
  CheckRequest& to = arguments.request;
  CLI::App* command =
      app.add_subcommand("check", "Compare a backend with the reference on random cases");
  command->add_option("OP", to.ops,
                      "The ops to check (default: all that the backend has). Your own is "
                      "FILE.py:OP, a KernelBench task.py, or a definition.json");
  command->add_option("--backend", to.backend, kBackendHelp)->capture_default_str();
  CLI::Option* replay =
      command->add_option("--case", to.replay, "Replay a descriptor")->type_name("DESCRIPTOR");
  command
      ->add_option(
          "--cases", to.cases,
          "Cases for each op (default: enough for every size class and real size in each type)")
      ->type_name("N")
      ->excludes(replay);
  command->add_option("--budget", to.budget, "Draw cases for this long, such as 60s")
      ->type_name("TIME")
      ->excludes(replay);
  command->add_option("--seed", to.seed, "Repeats a run (default: random)")->type_name("S");
  add_dtypes(*command, to.dtypes)->excludes(replay);
  add_model(*command, to.model)->excludes(replay);
  command
      ->add_option("--shard", to.shard,
                   "Runs every N-th case from case I, counting from 0 (default: the rank under "
                   "mpirun or srun)")
      ->type_name("I/N")
      ->excludes(replay);
  command->add_option("-j,--jobs", to.jobs, "Runs cases on this many workers at once")
      ->type_name("N")
      ->capture_default_str();
  add_repeated(*command, "--option", to.options, "KEY=VALUE",
               "Pins an option or a size; repeat a key to allow several values. A size may be "
               "FIRST:LAST:STEP, or another's name");
  command
      ->add_option("--timeout", to.timeout,
                   "A kernel call that takes longer has hung (default: 60s; 20m with --large)")
      ->type_name("TIME");
  CLI::Option* large =
      command
          ->add_flag("--large", to.large,
                     "Offsets past 2^32, 131,072 tokens, and the largest models' shapes")
          ->excludes(replay);
  command->add_flag("--small", to.small, "No real sizes, for a slow kernel")
      ->excludes(replay)
      ->excludes(large);
  command
      ->add_flag("--keep-going", to.keep_going,
                 "Go on after a failure, and report each distinct fault once")
      ->excludes(replay);
  command->add_flag("--no-save", to.no_save, "Write no file for a failing case");
  command->add_flag("--coverage", to.coverage,
                    "List the pairs of options that were covered and missed");
  command->add_flag("--counts", to.counts,
                    "Show an emulated GPU's instructions, bank conflicts and memory sectors");
  add_suppress(*command, to.suppress);
  add_autotune(*command, "all");
  command->add_option("--shrink-budget", to.shrink_budget, "Shrink a failure for this long")
      ->type_name("TIME")
      ->capture_default_str();
  command->add_option("--json", arguments.json, "Also write the results to this file")
      ->type_name("FILE");
  command->add_option("--junit", arguments.junit, "The same, as JUnit XML")->type_name("FILE");
  command->add_option("--save-dir", to.save_dir, "Where failing cases go")
      ->type_name("DIR")
      ->capture_default_str();
  return command;
}

CLI::App* add_batch(CLI::App& app, BatchArguments& to) {
  CLI::App* command = app.add_subcommand("batch", "Run many checks, each in processes of its own");
  command
      ->add_option("JOBS", to.jobs_file,
                   R"(A job on each line: {"id": ..., "op": ..., "backend": ..., "args": [...]})")
      ->required();
  command
      ->add_option("-o,--output", to.results_file,
                   "Gets a line for each job; a job that has one there is not run again")
      ->type_name("RESULTS.jsonl")
      ->required();
  command->add_option("--jobs", to.jobs, "Jobs at once (default: one for each core)")
      ->type_name("N")
      ->check(CLI::Range(1, 4096).description(""));
  command->add_option("--shard", to.shard, "Only every Nth job, from the Ith on, with I from 0")
      ->type_name("I/N");
  command->add_option("--job-timeout", to.job_timeout, "Stops a job after this long")
      ->type_name("TIME")
      ->capture_default_str();
  command
      ->add_option(
          "--job-memory", to.job_memory,
          "Stops a job that takes more, such as 4G (default: an equal share of the memory)")
      ->type_name("SIZE")
      ->transform(CLI::AsSizeValue(false).description(""));
  return command;
}

CLI::App* add_verify(CLI::App& app, VerifyArguments& to) {
  CLI::App* command = app.add_subcommand("verify", "Judge the outputs stored in case files");
  command
      ->add_option("FILE", to.files,
                   "Case files or .npz archives; or NAME=FILE.npy for each tensor of one case")
      ->required();
  add_overrides(*command, to.overrides);
  command->add_flag("--sample", to.sample, "Judge a sample of rows and columns, for a large case");
  return command;
}

CLI::App* add_run(CLI::App& app, RunArguments& to) {
  CLI::App* command = app.add_subcommand("run", "Run a backend on a case file's inputs");
  command->add_option("FILE", to.file, "A case file")->required();
  command->add_option("--backend", to.backend, kBackendHelp)->capture_default_str();
  command->add_option("-o,--output", to.output, "The same case, with the backend's outputs")
      ->required();
  add_overrides(*command, to.overrides);
  command->add_flag("--extras", to.extras, "Also write the optional outputs");
  add_timeout(*command, to.timeout);
  return command;
}

CLI::App* add_faults(CLI::App& app, FaultsArguments& to) {
  CLI::App* command =
      app.add_subcommand("faults", "Check kernels with planted faults, and say which were caught");
  command->add_option("NAME", to.filters,
                      "Only faults of this kind, or whose name holds this text");
  add_repeated(*command, "--dtype", to.dtypes, "T", "f32, f16 or bf16 (default: bf16)")
      ->delimiter(',');
  command->add_option("--seed", to.seed, "Repeats a run (default: random)")->type_name("S");
  command->add_option("--seeds", to.seeds, "A fault must be caught on each of this many seeds")
      ->type_name("N");
  command->add_flag("--quick", to.quick, "Neither shrink nor score the usual practice");
  command->add_flag("--own-cases", to.own_cases, "Also try the usual rules on kernvet's own cases")
      ->excludes("--quick");
  command->add_flag("--list", to.list, "Only name the faults");
  return command;
}

CLI::App* add_fixtures(CLI::App& parent, const std::string& name, const std::string& help,
                       FixturesArguments& to) {
  CLI::App* command = parent.add_subcommand(name, help);
  command->add_option("DIR", to.folder, "The fixtures' folder")->required();
  command->add_option("OP,--op", to.ops, "Only these ops")->delimiter(',');
  add_dtypes(*command, to.dtypes);
  if (name == "generate") {
    add_repeated(*command, "--case", to.cases, "DESCRIPTOR",
                 "Writes this case, not the standard set");
    add_model_with_options(*command, to.model, to.options);
  } else {
    command->add_option("--backend", to.backend, "Judges this backend, not the stored answers");
    add_timeout(*command, to.timeout);
  }
  return command;
}

CLI::App* add_report(CLI::App& app, ReportArguments& to) {
  CLI::App* command = app.add_subcommand("report", "Compare the accuracy and speed of backends");
  command->add_option("OP", to.items,
                      "Only these ops; or the JSON files of a check's shards, to merge; or a "
                      "batch's RESULTS.jsonl");
  command->add_option("-o,--output", to.folder, "Gets index.html, report.json and report.md")
      ->type_name("DIR")
      ->required();
  add_repeated(*command, "--backend", to.backends, "B",
               "Repeat it for each; the first is the baseline (default: cpu)");
  command->add_option("--budget", to.budget, "Starts nothing new after this long")
      ->type_name("TIME")
      ->capture_default_str();
  command->add_option("--cases", to.cases, "Random cases for each op, at most")
      ->type_name("N")
      ->capture_default_str();
  command->add_option("--seed", to.seed, "Of those cases")->type_name("S")->capture_default_str();
  add_dtypes(*command, to.dtypes);
  add_model_with_options(*command, to.model, to.options);
  add_repeated(*command, "--case", to.workloads, "DESCRIPTOR",
               "Times this case, not the standard ones");
  command
      ->add_option("--against", to.against,
                   "Exits 1 if accuracy or speed is worse than in this report")
      ->type_name("OLD.json");
  add_timeout(*command, to.timeout);
  return command;
}

CLI::App* add_tiles(CLI::App& app, TilesArguments& to) {
  CLI::App* command =
      app.add_subcommand("tiles", "Print the CUDA attention tile plan for a problem and a GPU");
  cuda::TileOverrides& with = to.request.overrides;
  command->add_option("--gpu", to.gpu, cuda::names_of_known_gpus())->capture_default_str();
  command->add_option("--dtype", to.dtype, "Of q, k and v")->capture_default_str();
  command->add_option("--head-dim", to.head_dim, "D")->capture_default_str();
  command->add_option("--value-dim", to.value_dim, "Dv (default: D)");
  command->add_option("--rows", to.request.rows, "Queries times the GQA ratio (default: many)")
      ->check(CLI::Range(1, 1 << 29));
  command->add_flag("--backward", to.backward, "The backward pass");
  command->add_flag("--bias", to.request.bias, "With a bias or a mask");
  command->add_flag("--dropout", to.request.dropout, "With dropout");
  command->add_flag("--lean", to.request.lean, "Rows are aligned, and only a window hides scores");
  command->add_flag("--warp-specialized", to.warp_specialized, "FlashAttention-3's algorithm");
  command->add_option("--bm", with.queries, "Overrides the queries of a block");
  command->add_option("--bn", with.keys, "Overrides the keys of a block");
  command->add_option("--bk", with.k_step, "Overrides the K step");
  command->add_option("--wm", with.warp_queries, "Overrides the queries of a warp");
  command->add_option("--wn", with.warp_keys, "Overrides the keys of a warp");
  command->add_option("--stages", with.stages, "Overrides the pipeline's stages");
  return command;
}

CLI::App* add_emulate(CLI::App& app, EmulateArguments& to) {
  CLI::App* command =
      app.add_subcommand("emulate", "Run any command with the emulated GPU as its CUDA device");
  command->add_option("COMMAND", to.command, "The command and its arguments, after --")->required();
  command->add_option("--gpu", to.gpu, cuda::names_of_known_gpus())->capture_default_str();
  command
      ->add_option("--seed", to.seed,
                   "Orders blocks and warps, and picks each autotuner's configuration")
      ->type_name("N")
      ->check(CLI::NonNegativeNumber.description(""))
      ->capture_default_str();
  command->add_option("--json", to.json, "Also write the summary to this file")->type_name("FILE");
  add_suppress(*command, to.suppress);
  add_autotune(*command, "1");
  // All that follows the command's name is the command's.
  command->positionals_at_end();
  command->footer(
      "Exit status: 1 after a finding; 3 if the emulator lacked something, or no kernel was\n"
      "launched; otherwise the command's.");
  return command;
}

// Runs a command with the user's own ops that it names. Only those give a meaning to --option
// without --model.
template <class Arguments>
Exit with_own_ops(Arguments& arguments, OwnOpArguments own, Exit (*command)(const Arguments&)) {
  if constexpr (requires { arguments.overrides; }) {
    own.settings = arguments.overrides.options;
    if (!arguments.overrides.op.empty()) own.ops = {&arguments.overrides.op};
  } else {
    own.settings.insert(own.settings.end(), arguments.options.begin(), arguments.options.end());
    own.model = arguments.model;
  }
  const OwnOps ops(own);
  if constexpr (requires { arguments.model; }) {
    if (ops.empty() && arguments.model.empty() && !arguments.options.empty())
      reject("--option requires --model");
  }
  return command(arguments);
}

Exit dispatch(int argc, char** argv) {
  CLI::App app("Checks transformer kernels against a float64 reference.", "kernvet");
  app.set_version_flag("--version", "kernvet " KERNVET_VERSION);
  app.footer(kFooter);
  app.require_subcommand(0, 1);
  CheckArguments check;
  // Several commands have these two flags, and only one command runs.
  std::string &workloads = check.request.workloads, &device = check.request.device;
  BatchArguments batch;
  VerifyArguments verify;
  RunArguments run;
  FaultsArguments faults;
  TilesArguments tiles;
  EmulateArguments emulate;
  FixturesArguments fixtures;
  ReportArguments report{.command_line = program_name()};
  for (int i = 1; i < argc; ++i) report.command_line += " " + for_shell(argv[i]);
  CLI::App& golden =
      *app.add_subcommand("fixtures", "Generate or verify golden fixtures")->require_subcommand(1);
  const std::vector<std::pair<const CLI::App*, std::function<Exit()>>> commands{
      {add_check(app, check), [&] { return check_command(check); }},
      {add_batch(app, batch), [&] { return batch_command(batch); }},
      {add_verify(app, verify), [&] { return with_own_ops(verify, {}, verify_command); }},
      {add_run(app, run), [&] { return with_own_ops(run, {}, run_command); }},
      {add_fixtures(golden, "generate", "Write case files with float64 answers and allowances",
                    fixtures),
       [&] {
         return with_own_ops(fixtures, {places_of(fixtures.ops), fixtures.cases, workloads},
                             generate_fixtures_command);
       }},
      {add_fixtures(golden, "verify",
                    "Look for damaged and missing files, and judge the answers or a backend",
                    fixtures),
       [&] {
         return with_own_ops(fixtures, {places_of(fixtures.ops), {}, workloads},
                             verify_fixtures_command);
       }},
      {add_report(app, report),
       [&] {
         // Without a backend, a JSON file is a shard to merge.
         const auto ops =
             report.backends.empty() ? std::vector<std::string*>() : places_of(report.items);
         return with_own_ops(report, {ops, report.workloads, workloads}, report_command);
       }},
      {add_emulate(app, emulate), [&] { return emulate_command(emulate); }},
      {add_faults(app, faults), [&] { return faults_command(faults); }},
      {add_tiles(app, tiles), [&] { return tiles_command(tiles); }},
      {app.add_subcommand("backends", "List what can run here"), backends_command}};
  for (CLI::App* command : {app.get_subcommand("check"), app.get_subcommand("report"),
                            golden.get_subcommand("generate"), golden.get_subcommand("verify")}) {
    command->add_option("--workload", workloads, "The workloads of a definition.json")
        ->type_name("FILE.jsonl");
  }
  for (CLI::App* command : {app.get_subcommand("check"), app.get_subcommand("run"),
                            app.get_subcommand("report"), golden.get_subcommand("verify")}) {
    command
        ->add_option(
            "--device", device,
            "Where FILE.py:FUNC or FILE.cu runs: cuda, or with no GPU, emulated (an sm_80), "
            "or emulated:sm_N for 89, 90, 100 or 120")
        ->type_name("D");
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? Exit::passed : Exit::bad_usage;
  }
  std::vector backends = report.backends;
  backends.insert(backends.end(), {check.request.backend, run.backend, fixtures.backend});
  pass_device_to_workers(device, backends);
  for (const auto& [command, action] : commands) {
    if (command->parsed()) return action();
  }
  fmt::print(stderr, "{}", app.help());
  return Exit::bad_usage;
}

Exit guarded_main(int argc, char** argv) {
  try {
    serve_if_worker(argc, argv, faults::load_backend);
    serve_if_remote_check(argc, argv);
    become_program_if_asked(argc, argv);
    stand_in_for_fork_if_asked(argc, argv);
    enter_job_if_asked();
    // ./run sets this, so that a printed command can be pasted.
    const char* wrapper = std::getenv("KERNVET_COMMAND");
    set_program_name(for_shell(wrapper != nullptr ? wrapper : argv[0]));
    return dispatch(argc, argv);
  } catch (const std::exception&) {
    const auto [status, message] = current_complaint();
    std::fprintf(stderr, "kernvet: %s\n", message.c_str());
    return status;
  }
}

}  // namespace
}  // namespace kernvet::cli

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // in order with stderr, also in a pipe
#ifdef __GLIBC__
  // The reference frees and allocates the same temporaries block after block. Returning them to the
  // system each time would spend as long on page faults as on arithmetic.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  mallopt(M_TOP_PAD, 16 << 20);
#endif
  return static_cast<int>(kernvet::cli::guarded_main(argc, argv));
}
