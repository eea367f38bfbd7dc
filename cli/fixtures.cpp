#include <fmt/core.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/text.h"
#include "fixtures/golden/fixture.h"
#include "fixtures/golden/manifest.h"
#include "properties/core/diagnosis.h"
#include "properties/core/model.h"
#include "properties/core/verdict_text.h"
#include "properties/search/draw.h"
#include "properties/search/interrupt.h"
#include "properties/search/trial.h"
#include "reference/spec/checks.h"

namespace kernvet::cli {
namespace {

namespace fs = std::filesystem;

class Filter {
 public:
  explicit Filter(const FixturesArguments& arguments)
      : ops_(parse_ops(arguments.ops)), limits_{parse_dtypes(arguments.dtypes)} {}

  bool names(const Op* op) const { return std::ranges::count(ops_, op) > 0; }
  // An FP8 type selects the cases that hold such codes.
  bool passes(const Descriptor& descriptor) const {
    if (!ops_.empty() && !names(descriptor.op)) return false;
    if (limits_.allows(descriptor.dtype())) return true;
    if (std::ranges::none_of(limits_.dtypes, is_fp8)) return false;
    Case call = generate(descriptor);
    add_outputs(call, {});
    return std::ranges::any_of(call.tensors, [&](const auto& each) {
      return is_fp8(call[each.first].dtype) && limits_.allows(call[each.first].dtype);
    });
  }

 private:
  std::vector<const Op*> ops_;
  Limits limits_;
};

std::vector<golden::Fixture> wanted_fixtures(const FixturesArguments& arguments) {
  const Model model = Model::read(arguments.model);
  const Filter filter(arguments);
  std::vector<golden::Fixture> fixtures;
  for (const std::string& text : arguments.cases) {
    for (const Descriptor& descriptor : parse_descriptors(text))
      fixtures.push_back(golden::fixture_of(descriptor));
  }
  if (arguments.cases.empty()) fixtures = model ? golden::plain_set() : golden::standard_set();
  for (const auto& [op, reason] : model.too_large) {
    const Op* large = &op_named(op);
    if (arguments.cases.empty() && arguments.ops.empty()) {
      fmt::print("left out {}: {}\n", op, reason);
      std::erase_if(fixtures, [&](const auto& each) { return each.descriptor.op == large; });
    }
  }
  for (golden::Fixture& fixture : fixtures) {
    model.apply(fixture.descriptor);
    if (model) fixture = golden::fixture_of(fixture.descriptor);
  }
  std::erase_if(fixtures, [&](const auto& each) { return !filter.passes(each.descriptor); });
  if (fixtures.empty()) reject("no fixture has these ops and types");
  for (const golden::Fixture& fixture : fixtures)
    generate(fixture.descriptor);  // a bad one stops all
  return fixtures;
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
  const std::vector<golden::Fixture> fixtures = wanted_fixtures(arguments);
  const fs::path folder = arguments.folder;
  make_folder(folder);
  // What is there already stays, and stays listed.
  golden::Manifest manifest =
      exists(folder / golden::kManifestName) ? golden::read_manifest(folder) : golden::Manifest();
  catch_interrupts();
  Index written = 0;
  try {
    ProgressLine line;
    for (const golden::Fixture& fixture : fixtures) {
      if (interrupted()) throw Interrupted();
      line.update(fixture.file);
      golden::write_fixture(folder / fixture.file, fixture.descriptor);
      manifest[fixture.file] = {to_string(fixture.descriptor),
                                golden::sha256_of(folder / fixture.file)};
      ++written;
    }
  } catch (const std::exception&) {
    if (written > 0) golden::write_manifest(folder, manifest);
    throw;
  }
  golden::write_manifest(folder, manifest);
  fmt::print("wrote {} to {}; {} lists {}\n", counted(written, "fixture"), folder.string(),
             golden::kManifestName, manifest.size());
  return Exit::passed;
}

Exit verify_fixtures_command(const FixturesArguments& arguments) {
  const fs::path folder = arguments.folder;
  const golden::Manifest manifest = golden::read_manifest(folder);
  const Filter filter(arguments);
  const CallSettings settings{.timeout = parse_duration("--timeout", arguments.timeout)};
  const auto worker =
      arguments.backend.empty() ? nullptr : std::make_unique<Worker>(arguments.backend);
  Index passed = 0, failed = 0, skipped = 0, bad = 0;
  std::map<std::string, Index> reasons;
  for (const auto& [name, entry] : manifest) {
    if (!filter.passes(parse_descriptor(entry.descriptor))) continue;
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
