#include "emulator/runtime/executor.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <mutex>
#include <set>
#include <sstream>

#include "emulator/isa/decoder.h"
#include "emulator/machine/leftovers.h"
#include "support/reject.h"

namespace kernvet::cuda::ptx {
namespace {

// SplitMix64. The standard's generators of 64 bits take longer to seed than a small launch to run.
std::uint64_t scrambled(std::uint64_t bits) {
  bits += 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

// A line for each other instruction in the module that we lack, so that one run shows them all.
std::string other_gaps(Module& module, std::string_view first) {
  std::set<std::string> gaps;
  for (const std::string& name : module.kernel_names()) {
    try {
      gaps.insert(module.kernel(name).lacking.begin(), module.kernel(name).lacking.end());
    } catch (const InvalidInput& error) {
      gaps.insert(fmt::format("a way to read {}: {}", short_name(demangled(name)), error.what()));
    }
  }
  std::erase_if(gaps, [&](const std::string& gap) { return first.find(gap + ',') != first.npos; });
  std::string text = gaps.empty() ? "" : "\n  For this module, it also lacks:";
  for (const std::string& gap : gaps) text += "\n    " + gap;
  return text;
}

}  // namespace

struct Module::Contents {
  std::string text;
  ModuleSyntax syntax;
  std::vector<std::byte> memory;
  Addresses addresses;
  std::vector<Buffer> variables;
  std::map<std::string, Kernel> kernels;
  std::mutex decoding;

  void place_variables();
};

void Module::Contents::place_variables() {
  static constexpr Index kGapBytes = 256;  // so that an overrun reaches no other variable
  static constexpr Index kMostPageBytes = 64 << 10;
  std::vector<Variable> placed = syntax.variables;
  std::erase_if(placed, [](const Variable& variable) {
    return variable.space != Space::global && variable.space != Space::constant;
  });
  Index bytes = 0;
  // The host's accesses to managed variables are watched by the page.
  const auto gap_after = [](const Variable& each) {
    return each.is_managed ? kMostPageBytes : kGapBytes;
  };
  for (Variable& variable : placed) {
    if (variable.is_managed) variable.alignment = std::max(variable.alignment, kMostPageBytes);
    bytes += variable.bytes() + variable.alignment + gap_after(variable);
  }
  if (bytes > kMostVariableBytes)
    reject("the PTX's variables need {} bytes, and the limit is {}", bytes, kMostVariableBytes);
  memory.resize(bytes);
  const auto first = reinterpret_cast<Wide>(memory.data());
  Wide next = first;
  for (const Variable& variable : placed) {
    next = (next + variable.alignment - 1) & -variable.alignment;
    addresses[variable.name] = next;
    variables.push_back({std::string(variable.name), next, variable.bytes()});
    next += variable.bytes() + gap_after(variable);
  }
  for (std::size_t i = 0; i < placed.size(); ++i) {
    const Variable& variable = placed[i];
    std::byte* to = memory.data() + (variables[i].begin - first);
    for (const Term& term : variable.initializer) {
      const Type* type = type_named(variable.type);
      const auto named = addresses.find(term.name);  // a function has no address here
      const Wide bits = term.kind != Term::Kind::name ? literal_bits(term, type ? *type : kB64)
                        : named != addresses.end()    ? named->second + term.bits
                                                      : 0;
      std::memcpy(to, &bits, std::min<Index>(variable.element_bytes, sizeof bits));
      to += variable.element_bytes;
    }
  }
}

Module::Module(std::string text) : contents_(std::make_unique<Contents>()) {
  contents_->text = std::move(text);
  contents_->syntax = parse_module(contents_->text);
  contents_->place_variables();
}

Module::~Module() = default;

std::vector<std::string> Module::kernel_names() const {
  std::vector<std::string> names;
  for (const auto& [name, function] : contents_->syntax.functions) {
    if (function.is_kernel) names.emplace_back(name);
  }
  return names;
}

const Kernel& Module::kernel(const std::string& name) {
  Contents& own = *contents_;
  const std::lock_guard lock(own.decoding);
  if (const auto found = own.kernels.find(name); found != own.kernels.end()) return found->second;
  const auto function = own.syntax.functions.find(name);
  if (function == own.syntax.functions.end() || !function->second.is_kernel)
    reject("the PTX has no kernel {}", in_quotes(name));
  return own.kernels[name] =
             Translation(own.syntax, own.addresses, {decode_instruction, special_named}, name)
                 .finish();
}

const std::vector<Buffer>& Module::variables() const { return contents_->variables; }

std::string read_ptx(const std::string& path) {
  std::ifstream file(path);
  if (!file) reject("cannot read {}", path);
  return (std::ostringstream() << file.rdbuf()).str();
}

void Executor::launch(Module& module, const std::string& name, const KernelLaunch& launch) {
  const Kernel& kernel = module.kernel(name);
  check_limits(gpu_, kernel, launch);
  if (volume_of(launch.blocks) == 0) return;
  ++counts.launches;
  std::vector<Buffer> buffers = launch.buffers;
  buffers.insert(buffers.end(), module.variables().begin(), module.variables().end());
  const double threads =
      launch.is_skimmed ? 0 : volume_of(launch.blocks) * volume_of(launch.threads);
  // Cooperative groups find two words there: the workspace's size, and the grid's barrier.
  std::array<Word, 2> workspace{sizeof workspace, 0};
  const Address of_workspace = launch.is_cooperative ? reinterpret_cast<Address>(&workspace) : 0;
  if (launch.is_cooperative)
    buffers.push_back({"the grid's barrier", of_workspace, sizeof workspace});
  const GridShape shape = shape_of(kernel, launch);
  GlobalMemory memory(std::move(buffers), kernel.global_granule, shape, static_cast<Index>(threads),
                      kernel.has_strong_reads);
  Suppressions suppressions(kernel, suppressed);
  Grid grid{gpu_,
            kernel,
            launch,
            shape,
            static_cast<int>(volume_of(launch.threads)),
            std::vector<std::byte>(kernel.parameter_bytes),
            memory,
            static_cast<Word>(scrambled(seed_)),
            leftover_byte(seed_),
            suppressions,
            of_workspace};
  for (std::size_t i = 0; i < launch.arguments.size(); ++i) {
    const auto [offset, bytes] = kernel.parameters[i];
    std::copy_n(static_cast<const std::byte*>(launch.arguments[i]), bytes,
                grid.parameters.begin() + offset);
  }
  const std::uint64_t order = scrambled(scrambled(seed_) + launches_++);
  Counts own;
  try {
    memory.run([&] { own = run_blocks(grid, *this, order); });
  } catch (const Lacking& first) {
    throw Lacking(first.what() + other_gaps(module, first.what()));
  }
  if (launch.touched != nullptr) {
    *launch.touched = memory.touched();
    std::erase_if(*launch.touched, [&](const Footprint::Span& span) {
      return span.begin - of_workspace < sizeof workspace;
    });
  }
  own.suppressed = suppressions.count();
  counts += own;
}

}  // namespace kernvet::cuda::ptx
