#include "properties/registry/case_file.h"

#include <algorithm>

#include "fixtures/io/safetensors.h"
#include "properties/op/additions.h"
#include "properties/op/case.h"
#include "properties/op/own_op.h"
#include "properties/op/tensor_names.h"
#include "properties/registry/narrow_types.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

// Its value is OwnOp::outline. A file that has it is never read as a built-in op's.
constexpr const char* kOwnOpKey = "own_op";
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

// Empty if the file has none. Version 2 only adds the tensors that joined a released op.
std::string take_version(io::TensorFile& file) {
  const bool versioned = file.metadata.contains("kernvet");
  std::string version = take(file, "kernvet");
  if (versioned && version != "1" && version != "2") {
    reject("the file has format version {}, and this kernvet reads versions 1 and 2",
           in_quotes(version));
  }
  return version;
}

void require_own_op(const std::string& name) {
  const auto is_it = [&](const Op* op) { return op->name == name && as_own(*op) != nullptr; };
  if (std::ranges::any_of(all_ops(), is_it)) return;
  reject(
      "it is a case of your own op {}, and a file's code runs only if the command line names it; "
      "add --op FILE.py:OP, or --op with the task or the definition",
      in_quotes(name));
}

// An allowance, which is neither read nor kept.
bool is_derived(const Op& op, std::string_view spelling) {
  return spelling.starts_with(kAllowancePrefix) &&
         contains(op.schema.outputs(), spelling.substr(kAllowancePrefix.size()));
}

std::string ignoring(const Op& op, std::string_view spelling) {
  return fmt::format("unknown tensor {} is ignored; the nearest name is '{}'", in_quotes(spelling),
                     nearest_name(spelling, tensor_names(op)));
}

// In version 1 such a name was a user's own, so the tensor stays out of the case.
void sort_out_added_tensors(const std::string& version, io::TensorFile& file, CaseFile& result) {
  const Op& op = *result.contents.op;
  const auto sort_out = [&](auto& from, auto& aside, const auto& type_of) {
    std::erase_if(from, [&](const auto& named) {
      const std::string name = canonical_name(op, named.first, type_of(named.second));
      if (version == "2" || !is_added(op, name)) return false;
      result.warnings.push_back(
          version.empty()
              ? fmt::format("tensor {} is used as {}'s {}", in_quotes(named.first), op.name, name)
              : fmt::format("tensor {} is ignored, since {} has no {} in format 1; to use it, set "
                            "the metadata kernvet to \"2\"",
                            in_quotes(named.first), op.name, name));
      return !version.empty() && aside.insert(named).second;
    });
  };
  sort_out(file.tensors, result.others.tensors, [](const Tensor& each) { return each.dtype; });
  sort_out(file.foreign, result.others.foreign, [](const auto&) { return DType::none; });
}

void set_foreign_tensors_aside(const io::TensorFile& file, CaseFile& result) {
  const Op& op = *result.contents.op;
  for (const auto& [spelling, tensor] : file.foreign) {
    if (!canonical_name(op, spelling, DType::none).empty())
      reject("{} needs tensor {}, but {}", op.name, in_quotes(spelling), tensor.problem);
    if (is_derived(op, spelling)) continue;
    result.others.foreign[spelling] = tensor;
    result.warnings.push_back(ignoring(op, spelling) + "; " + tensor.problem);
  }
}

Tensor flags_of(const Tensor& integers) {
  const Tensor dense = integers.is_dense() ? integers : Tensor::dense_copy(integers);
  Tensor flags = Tensor::zeros(DType::boolean, dense.shape);
  for (Index i = 0, count = dense.elements(); i < count; ++i)
    flags.as<bool>()[i] = read_integer(dense, i) != 0;
  return flags;
}

// Returns the names of those that are raw bytes.
std::set<std::string> adopt_tensors(const io::TensorFile& file, CaseFile& result) {
  const Op& op = *result.contents.op;
  std::set<std::string> untyped;
  std::map<std::string, std::string> spellings;
  for (const auto& [spelling, tensor] : file.tensors) {
    const std::string name = canonical_name(op, spelling, tensor.dtype);
    if (name.empty() && !is_derived(op, spelling)) {
      result.others.tensors[spelling] = tensor;
      result.warnings.push_back(ignoring(op, spelling));
    }
    if (name.empty() && is_derived(op, spelling)) result.derived[spelling] = tensor;
    if (name.empty()) continue;
    if (!spellings.emplace(name, spelling).second) {
      reject("tensors {} and {} both stand for {}", in_quotes(spellings[name]), in_quotes(spelling),
             name);
    }
    if (file.untyped.contains(spelling)) untyped.insert(name);
    result.contents.tensors[name] = tensor;
    if (as_own(op) == nullptr && contains({"mask", "keep"}, name) && is_integer(tensor.dtype) &&
        tensor.dtype != DType::u8) {
      result.contents.tensors[name] = flags_of(tensor);
    }
  }
  return untyped;
}

bool holds_floats(const Op& op, std::string_view name) {
  if (as_own(op) != nullptr) return !op.schema.at(name).holds_integers;
  return !contains({"mask", "keep", "keep_out", "positions", "block_table"}, name) &&
         name.find("seqlens") == std::string_view::npos;
}

bool is_mx_scale(const Case& call, const std::string& name) {
  const std::string& of = call.op->schema.at(name).scale_of;
  const std::string block = call.options.knows("block") ? "block" : of + "_block";
  return !of.empty() && call.options.knows(block) && call.options.integers(block)[1] == 32;
}

void declare_types(const std::vector<std::string>& declarations, std::set<std::string> untyped,
                   Case& call) {
  for (const std::string_view declaration : declarations) {
    const std::size_t equals = declaration.find('=');
    const bool named = equals != std::string_view::npos;
    const std::string_view type = declaration.substr(named ? equals + 1 : 0);
    const Names known{"bf16", "f16", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz", "e2m1", "e8m0"};
    if (!contains(known, type)) reject_unknown("--dtype", type, known);
    const bool is_e8m0 = type == "e8m0";
    const DType dtype = dtype_named(type).value_or(DType::u8);
    const std::string only =
        named ? canonical_name(*call.op, declaration.substr(0, equals), dtype) : "";
    if (named && !call.tensors.contains(only))
      reject("--dtype names {}, which is not among the tensors",
             in_quotes(declaration.substr(0, equals)));
    for (auto& [name, tensor] : call.tensors) {
      const bool fits = is_integer(tensor.dtype) && size_of(tensor.dtype) == size_of(dtype) &&
                        holds_floats(*call.op, name);
      if (name == only && !fits && tensor.dtype != dtype) {
        reject("--dtype says {} holds the bits of {}, but it is stored as {}", name, type,
               name_of(tensor.dtype));
      }
      if (!fits || (named && name != only)) continue;
      // With no name, the types of scales and of FP4 codes each go to their own kind of tensor.
      const bool is_scale = !call.op->schema.at(name).scale_of.empty();
      if (!named && (is_e8m0 ? !is_scale : dtype == DType::e2m1 && is_scale)) continue;
      tensor = is_e8m0 ? from_e8m0(tensor) : tensor.viewed_as(tensor.retyped(dtype));
      untyped.erase(name);
    }
  }
  for (const auto& [name, tensor] : call.tensors) {
    const std::string& format = call.op->schema.at(name).format_option;
    const bool codes = tensor.dtype == DType::u8 && !format.empty();
    if (codes && (!untyped.contains(name) || call.options.is_set(format))) continue;
    if (is_integer(tensor.dtype) && size_of(tensor.dtype) <= 2 && holds_floats(*call.op, name)) {
      reject(
          "{0} is stored as {1}; if those are the bits of a float, say which with --dtype {0}={2}, "
          "or --dtype {2} for all such",
          name, untyped.contains(name) ? "raw bytes" : name_of(tensor.dtype),
          size_of(tensor.dtype) == 2 ? "bf16"
          : is_mx_scale(call, name)  ? "e8m0"
                                     : "e4m3");
    }
  }
}

io::TensorFile read_file(const std::filesystem::path& path, const std::string& array_name) {
  try {
    return io::read_tensors(path, array_name);
  } catch (const InvalidInput& error) {
    reject("{}: {}", path.string(), error.what());
  }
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
  const std::string version = take_version(file);
  const std::string stored_op = take(file, "op");
  if (!take(file, kOwnOpKey).empty() && (overrides.op.empty() || overrides.op == stored_op))
    require_own_op(stored_op);
  const Op& op = choose_op(stored_op, overrides.op);
  CaseFile result{Case(op)};
  if (const std::string options = take(file, "options"); !options.empty()) {
    result.contents.options.merge_json(options);
  }
  for (const std::string& option : overrides.options) apply_option(result.contents.options, option);

  result.others.metadata = std::move(file.metadata);
  sort_out_added_tensors(version, file, result);
  read_narrow_types(op, file);
  set_foreign_tensors_aside(file, result);
  const std::set<std::string> untyped = adopt_tensors(file, result);
  declare_types(overrides.dtypes, untyped, result.contents);
  widen_e4m3_scales(result.contents);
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
  io::TensorFile file = read_file(path, path.stem().string());
  try {
    return to_case(std::move(file), overrides);
  } catch (const InvalidInput& error) {
    reject("{}: {}", path.string(), error.what());
  }
}

std::optional<StoredOwnCase> read_if_own(const std::filesystem::path& path) {
  io::TensorFile file = read_file(path, path.stem().string());
  if (!file.metadata.contains(kOwnOpKey)) return std::nullopt;
  take_version(file);
  return StoredOwnCase{take(file, "op"), take(file, "options"), take(file, kOwnOpKey),
                       file.tensors};
}

CaseFile read_loose_case(const std::vector<std::string>& arguments,
                         const CaseOverrides& overrides) {
  io::TensorFile all;
  for (const std::string& argument : arguments) {
    const std::size_t equals = argument.find('=');
    std::error_code ignored;
    const bool named = equals != std::string::npos && !std::filesystem::exists(argument, ignored);
    const std::filesystem::path path = named ? argument.substr(equals + 1) : argument;
    io::TensorFile file =
        read_file(path, named ? argument.substr(0, equals) : path.stem().string());
    if (named && !file.has(argument.substr(0, equals))) {
      reject("{}: only a .npy file can be given a name; give an archive by its path alone",
             path.string());
    }
    all.metadata.merge(file.metadata);
    all.untyped.merge(file.untyped);
    all.foreign.merge(file.foreign);
    all.tensors.merge(file.tensors);
    if (!file.tensors.empty())
      reject("{}: tensor {} is given twice", path.string(), in_quotes(file.tensors.begin()->first));
  }
  return to_case(std::move(all), overrides);
}

void write_case(const std::filesystem::path& path, const Case& contents, io::TensorFile others) {
  const auto is_an_addition = [&](const auto& named) {
    return is_added(*contents.op, named.first);
  };
  others.metadata["kernvet"] = std::ranges::any_of(contents.tensors, is_an_addition) ? "2" : "1";
  others.metadata["op"] = contents.op->name;
  if (const OwnOp* own = as_own(*contents.op)) others.metadata[kOwnOpKey] = own->outline;
  Options options = contents.options;
  for (const TensorSpec& tensor : contents.op->schema) {
    // safetensors has no name for these types, so they are stored as U8.
    const DType dtype = contents[tensor.name].dtype;
    if (!tensor.format_option.empty() &&
        (dtype == DType::e4m3fnuz || dtype == DType::e5m2fnuz || dtype == DType::e2m1))
      options.set(tensor.format_option, std::string(name_of(dtype)));
  }
  others.metadata["options"] = options.to_json();
  for (const auto& [name, tensor] : contents.tensors) others.tensors[name] = tensor;
  io::write_safetensors(path, others);
}

}  // namespace kernvet
