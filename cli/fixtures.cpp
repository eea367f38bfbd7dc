#include <fmt/core.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/text.h"
#include "fixtures/golden/fixture.h"
#include "fixtures/golden/manifest.h"
#include "properties/diagnosis/diagnosis.h"
#include "properties/draw/draw.h"
#include "properties/registry/model.h"
#include "properties/run/text.h"
#include "properties/trial/trial.h"
#include "reference/spec/checks.h"
#include "support/duration.h"
#include "support/interrupt.h"

namespace kernvet::cli {
namespace {

namespace fs = std::filesystem;

class Filter {
 public:
  explicit Filter(const FixturesArguments& arguments)
      : ops_(parse_ops(arguments.ops)), limits_{parse_dtypes(arguments.dtypes)} {}

  bool names(const Op* op) const { return std::ranges::count(ops_, op) > 0; }
  // An op that is not asked for need not be known, since it may be a user's own.
  bool passes(const std::string& descriptor) const {
    const std::string op = descriptor.substr(0, descriptor.find(' '));
    if (!ops_.empty() && std::ranges::count(ops_, op, &Op::name) == 0) return false;
    if (std::ranges::count(all_ops(), op, &Op::name) == 0)
      reject("the fixtures' op {} is not built in; name it after the folder, as FILE.py:OP",
             in_quotes(op));
    return passes(parse_descriptor(descriptor));
  }
  // An FP8 type selects the cases that hold such codes.
  bool passes(const Descriptor& descriptor) const {
    if (!ops_.empty() && !names(descriptor.op)) return false;
    if (limits_.allows(descriptor.dtype())) return true;
    if (std::ranges::none_of(limits_.dtypes, is_code)) return false;
    Case call = generate(descriptor);
    add_outputs(call, {});
    return std::ranges::any_of(call.tensors, [&](const auto& each) {
      return is_code(call[each.first].dtype) && limits_.allows(call[each.first].dtype);
    });
  }

 private:
  std::vector<const Op*> ops_;
  Limits limits_;
};

// Prints what it leaves out, and returns whether that was only for being too large.
bool leave_out_unfit_ops(const Model& model, const FixturesArguments& arguments,
                         std::vector<golden::Fixture>& fixtures) {
  const auto erase = [&](const std::string& op) {
    return std::erase_if(fixtures,
                         [&](const auto& each) { return each.descriptor.op->name == op; }) > 0;
  };
  for (const auto& [op, reason] : model.too_large) {
    if (arguments.ops.empty() && erase(op)) fmt::print("left out {}: {}\n", op, reason);
  }
  bool complete = true;
  for (const auto& [op, reason] : model.incomplete) {
    if (!erase(op)) continue;
    fmt::print("NOT WRITTEN {}: {}\n", op, reason);
    complete = false;
  }
  return complete;
}

struct Wanted {
  std::vector<golden::Fixture> fixtures;
  bool complete = true;  // no op lacks one of the model's sizes
};

Wanted wanted_fixtures(const FixturesArguments& arguments) {
  const Model model = Model::read(arguments.model, arguments.options);
  for (const std::string& line : model.account) fmt::print("{}\n", line);
  const Filter filter(arguments);
  std::vector<golden::Fixture> fixtures;
  for (const std::string& text : arguments.cases) {
    for (const Descriptor& descriptor : parse_descriptors(text))
      fixtures.push_back(golden::fixture_of(descriptor));
  }
  if (arguments.cases.empty()) fixtures = model ? golden::plain_set() : golden::standard_set();
  std::erase_if(fixtures, [&](const auto& each) { return !filter.passes(each.descriptor); });
  if (fixtures.empty()) reject("no fixture has these ops and types");
  // A --case has sizes of its own for those that the model lacks.
  Wanted wanted{.complete =
                    !arguments.cases.empty() || leave_out_unfit_ops(model, arguments, fixtures)};
  for (const golden::Fixture& fixture : fixtures) {
    for (const Descriptor& descriptor : model.sized(fixture.descriptor)) {
      generate(descriptor);  // a bad one stops all
      wanted.fixtures.push_back(model ? golden::fixture_of(descriptor) : fixture);
    }
  }
  return wanted;
}

// The inputs, or nothing after saying what is wrong with the file.
std::optional<Case> open_fixture(const fs::path& path, const golden::ManifestEntry& entry) {
  std::error_code ignored;
  if (!exists(path, ignored)) {
    fmt::print("MISSING {}\n", path.string());
    return std::nullopt;
  }
  try {
    if (golden::sha256_of(path) != entry.sha256) reject("its SHA-256 sum is not the manifest's");
    return read_case(path).contents;
  } catch (const InvalidInput& error) {
    fmt::print("DAMAGED {}: {}\n", path.string(), error.what());
    return std::nullopt;
  }
}

}  // namespace

Exit generate_fixtures_command(const FixturesArguments& arguments) {
  const auto [fixtures, complete] = wanted_fixtures(arguments);
  if (fixtures.empty()) return Exit::nothing_checked;
  const fs::path folder = arguments.folder;
  make_folder(folder);
  // A damaged manifest stops the run before anything is written.
  if (exists(folder / golden::kManifestName)) golden::read_manifest(folder);
  catch_interrupts();
  golden::Manifest written;
  try {
    ProgressLine line;
    for (const golden::Fixture& fixture : fixtures) {
      if (interrupted()) throw Interrupted();
      line.update(fixture.file);
      golden::write_fixture(folder / fixture.file, fixture.descriptor);
      written[fixture.file] = {to_string(fixture.descriptor),
                               golden::sha256_of(folder / fixture.file)};
    }
  } catch (const std::exception&) {
    if (!written.empty()) golden::add_to_manifest(folder, written);
    throw;
  }
  const golden::Manifest manifest = golden::add_to_manifest(folder, written);
  fmt::print("wrote {} to {}; {} lists {}\n", counted(std::ssize(written), "fixture"),
             folder.string(), golden::kManifestName, manifest.size());
  return complete ? Exit::passed : Exit::nothing_checked;
}

Exit verify_fixtures_command(const FixturesArguments& arguments) {
  const fs::path folder = arguments.folder;
  const golden::Manifest manifest = golden::read_manifest(folder);
  const Filter filter(arguments);
  const CallSettings settings{.timeout = duration_in("--timeout", arguments.timeout)};
  const auto worker =
      arguments.backend.empty() ? nullptr : std::make_unique<Worker>(arguments.backend);
  Index passed = 0, failed = 0, skipped = 0, bad = 0;
  std::map<std::string, Index> reasons;
  for (const auto& [name, entry] : manifest) {
    if (!filter.passes(entry.descriptor)) continue;
    const std::optional<Case> stored = open_fixture(folder / name, entry);
    bad += stored ? 0 : 1;
    if (!stored) continue;
    CallSettings own = settings;
    own.extras = stored->stored_outputs();
    Trial trial = worker ? execute(*worker, stored->inputs_only(), own) : Trial{*stored};
    examine(trial);
    if (trial.failed()) {
      ++failed;
      fmt::print("FAIL {}\n{}", (folder / name).string(), describe(trial, "  "));
      if (trial.failure == Failure::wrong_values)
        fmt::print("{}", describe(diagnose(trial.result), "  "));
    } else if (trial.skipped || !trial.verdict.telling()) {
      ++skipped;
      ++reasons[trial.skipped.value_or("all zeros would have passed too")];
    } else {
      ++passed;
    }
  }
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    if (file.path().extension() == ".safetensors" && !manifest.contains(file.path().filename()))
      fmt::print("not in the manifest, so not judged: {}\n", file.path().string());
  }
  fmt::print("{}: {} passed, {} failed, {} skipped, {} damaged or missing\n{}",
             worker ? "backend " + arguments.backend : "the stored answers", passed, failed,
             skipped, bad, describe_skips(reasons));
  return bad > 0      ? Exit::bad_usage
         : failed > 0 ? Exit::failed
         : passed > 0 ? Exit::passed
                      : Exit::nothing_checked;
}

}  // namespace kernvet::cli
