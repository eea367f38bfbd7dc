#include "properties/core/case_file.h"

#include "fixtures/io/safetensors.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

constexpr std::string_view kFormatVersion = "1";
constexpr std::string_view kAllowancePrefix = "allowance_";

std::string take(io::TensorFile& file, const std::string& key) {
  const auto node = file.metadata.extract(key);
  return node ? node.mapped() : "";
}

const Op& choose_op(const std::string& stored, const std::string& given) {
  if (stored.empty() && given.empty()) {
    reject(
        "the file's metadata names no op; give one with --op, and options with --option KEY=JSON");
  }
  if (!stored.empty() && !given.empty() && stored != given) {
    reject("--op is {}, but the file holds a case of {}", in_quotes(given), in_quotes(stored));
  }
  return op_named(stored.empty() ? given : stored);
}

}  // namespace

void apply_option(Options& options, std::string_view assignment) {
  const std::size_t equals = assignment.find('=');
  if (equals == std::string_view::npos) {
    reject("--option is {}, expected KEY=JSON, such as causal=true", in_quotes(assignment));
  }
  options.set_text(assignment.substr(0, equals), assignment.substr(equals + 1));
}

CaseFile to_case(io::TensorFile file, const CaseOverrides& overrides) {
  const bool versioned = file.metadata.contains("kernvet");
  const std::string version = take(file, "kernvet");
  if (versioned && version != kFormatVersion) {
    reject("the file has format version {}, and this kernvet reads version {}", in_quotes(version),
           kFormatVersion);
  }
  const Op& op = choose_op(take(file, "op"), overrides.op);
  CaseFile result{Case(op)};
  if (const std::string options = take(file, "options"); !options.empty()) {
    result.contents.options.merge_json(options);
  }
  for (const std::string& option : overrides.options) apply_option(result.contents.options, option);

  Names known = op.inputs;
  known.insert(known.end(), op.outputs.begin(), op.outputs.end());
  result.others.metadata = std::move(file.metadata);
  for (const auto& [name, tensor] : file.tensors) {
    if (contains(known, name)) {
      result.contents.tensors[name] = tensor;
    } else if (!name.starts_with(kAllowancePrefix) ||  // those are derived, and derived again
               !contains(op.outputs, std::string_view(name).substr(kAllowancePrefix.size()))) {
      result.others.tensors[name] = tensor;
      result.warnings.push_back(
          fmt::format("unknown tensor {} is ignored; the nearest name is '{}'", in_quotes(name),
                      nearest_name(name, known)));
    }
  }
  try {
    op.plan(result.contents);
  } catch (const InvalidInput& error) {
    std::string message = error.what();
    for (const std::string& warning : result.warnings) message += "\n  " + warning;
    throw InvalidInput(message);
  }
  return result;
}

CaseFile read_case(const std::filesystem::path& path, const CaseOverrides& overrides) {
  try {
    return to_case(io::parse_safetensors(io::MappedFile(path).bytes()), overrides);
  } catch (const InvalidInput& error) {
    reject("{}: {}", path.string(), error.what());
  }
}

void write_case(const std::filesystem::path& path, const Case& contents, io::TensorFile others) {
  others.metadata["kernvet"] = kFormatVersion;
  others.metadata["op"] = contents.op->name;
  Options options = contents.options;
  for (const auto& [tensor, format] : contents.op->formats) {
    const DType dtype = contents[tensor].dtype;  // FNUZ is stored as U8
    if (dtype == DType::e4m3fnuz || dtype == DType::e5m2fnuz)
      options.set(format, std::string(name_of(dtype)));
  }
  others.metadata["options"] = options.to_json();
  for (const auto& [name, tensor] : contents.tensors) others.tensors[name] = tensor;
  io::write_safetensors(path, others);
}

}  // namespace kernvet
