#include "emulator/ptx/translation.h"

#include <charconv>

#include "emulator/ptx/flags.h"
#include "emulator/ptx/fusing.h"
#include "emulator/ptx/local_arrays.h"
#include "emulator/ptx/reductions.h"
#include "emulator/ptx/swaps.h"
#include "support/integers.h"
#include "support/reject.h"

namespace kernvet::cuda::ptx {
namespace {

// Static shared variables lie this far apart, so that an overrun reaches no other. Banks repeat
// every 128 bytes.
constexpr Index kSharedGap = 256;
constexpr Index kDynamicSharedAlignment = 1024;
constexpr Index kMostLocalBytes = 512 << 10;

// ptxas gives a kernel with setmaxnreg all the registers that its bounds allow.
int registers_at_launch(const Function& function) {
  constexpr Index kRegisterFile = 65536, kMostRegisters = 256;
  const Index threads =
      std::max(function.most_threads, function.required_threads) * function.least_blocks;
  const Index allowed = function.most_registers > 0 ? round_up(function.most_registers, 8)
                        : threads > 0               ? kRegisterFile / threads / 8 * 8
                                                    : 0;
  return static_cast<int>(std::min(allowed, kMostRegisters));
}

}  // namespace

Wide literal_bits(const Term& term, const Type& type) {
  if (type == kPredicate) return term.bits != 0 ? kAllLanes : 0;
  if ((type.format != Format::f32 && type.format != Format::f64) || type == kF32x2)
    return term.bits;
  if (term.kind == (type.is_wide() ? Term::Kind::f64 : Term::Kind::f32)) return term.bits;
  const double value = term.kind == Term::Kind::f32   ? float_of(static_cast<Word>(term.bits))
                       : term.kind == Term::Kind::f64 ? std::bit_cast<double>(term.bits)
                                                      : static_cast<double>(Index(term.bits));
  return type.is_wide() ? std::bit_cast<Wide>(value) : bits_of(static_cast<float>(value));
}

Translation::Translation(const ModuleSyntax& module, const Addresses& addresses,
                         const InstructionSet& isa, const std::string& name)
    : module_(module), addresses_(addresses), isa_(isa) {
  const Function& function = module.functions.at(name);
  kernel_.name = demangled(name);
  kernel_.target = module.target;
  kernel_.most_threads = function.most_threads;
  kernel_.required_threads = function.required_threads;
  kernel_.registers_at_launch = registers_at_launch(function);
  kernel_.cluster = function.cluster;
  kernel_.counts_grid_in_clusters = function.counts_grid_in_clusters;
  kernel_.files = {module.files.begin(), module.files.end()};
  Scope parameters;
  for (const Variable& parameter : function.parameters) {
    const Index offset = round_up(kernel_.parameter_bytes, parameter.alignment);
    kernel_.parameters.push_back({offset, parameter.bytes()});
    kernel_.parameter_bytes = offset + parameter.bytes();
    parameters.symbols[parameter.name] = {Space::param, {}, static_cast<Wide>(offset)};
  }
  translate_function(function, std::move(parameters));
  kernel_.steps.push_back({.flow = Step::Flow::exit});
}

Kernel Translation::finish() {
  if (kernel_.local_bytes > kMostLocalBytes) {
    reject("{} needs {} bytes of local memory, with its calls inlined; the limit is {}",
           kernel_.name, kernel_.local_bytes, kMostLocalBytes);
  }
  for (Step& step : kernel_.steps) {
    if (step.flow == Step::Flow::branch) step.target = label_steps_[step.target];
    step.is_straight = !step.is_guarded && step.flow == Step::Flow::next && step.run != nullptr;
  }
  if (has_dynamic_shared_) {
    const Word end = kernel_.shared_bytes;
    kernel_.shared_bytes = static_cast<int>(round_up(end, kDynamicSharedAlignment));
    kernel_.shared_gaps.emplace_back(end, kernel_.shared_bytes);
  }
  tell_flags_from_data(kernel_, is_temporary_.size());
  mark_loads_of_swaps(kernel_);
  follow_reductions(kernel_, is_temporary_.size());
  allocate_registers(kernel_, is_temporary_);
  return std::move(kernel_);
}

Operand Translation::new_register(bool is_wide, bool is_temporary) {
  is_temporary_.push_back(is_temporary);
  return {static_cast<Word>(is_temporary_.size() - 1), false, is_wide};
}

// Only a kernel for a GPU with clusters needs a register for its block's rank.
Symbol Translation::shared_symbol(Wide address) {
  if (kernel_.target.arch < 90) return {Space::shared, {}, address};
  return {Space::shared, module_symbol(kSharedStart).operand, address, true};
}

Symbol Translation::new_register(const Type& type) {
  if (type == kB128)
    return {.operand = new_register(true, false), .upper = new_register(true, false)};
  return {.operand = new_register(type.is_wide(), false), .is_predicate = type == kPredicate};
}

Operand Translation::temporary(bool is_wide) { return new_register(is_wide, true); }

Operand Translation::carry_flag() {
  if (!carry_flag_) carry_flag_ = new_register(false, false);
  return *carry_flag_;
}

Operand Translation::constant(Wide bits, bool is_wide) {
  if (!is_wide) bits = static_cast<Word>(bits);
  const auto [found, is_new] = constants_.try_emplace(
      {bits, is_wide}, Operand{static_cast<Word>(kernel_.constants.size()), true, is_wide});
  for (int row = 0; is_new && row < (is_wide ? 2 : 1); ++row) {
    Word* words = kernel_.constants.emplace_back().lanes;
    for (int i = 0; i < kWarp; ++i)
      words[i] = static_cast<Word>(bits >> (is_wide ? i % 2 * 32 : 0));
  }
  return found->second;
}

void Translation::declare(const Variable& variable, Scope& scope) {
  Symbol symbol{variable.space};
  if (variable.space == Space::reg) {
    // Vector registers stay unknown, so an instruction with one is lacking.
    if (variable.elements != 1 || type_named(variable.type) == nullptr) return;
    const Type& type = *type_named(variable.type);
    if (variable.numbered > 0) {
      scope.numbered.insert_or_assign(variable.name, Numbered{variable.numbered, type});
      return;
    }
    symbol = new_register(type);
  } else if (variable.space == Space::shared && variable.elements == 0) {
    // Dynamic memory follows the static variables, and more of those may yet be declared.
    symbol = {Space::shared, module_symbol(kDynamicSharedStart).operand, 0, true};
    has_dynamic_shared_ = true;
  } else if (shared_addresses_.contains(&variable)) {  // of a function that is inlined again
    symbol = shared_symbol(shared_addresses_[&variable]);
  } else if (variable.space == Space::shared) {
    Index& counted = kernel_.static_shared_bytes;
    const Index packed = round_up(counted, variable.alignment), end = kernel_.shared_bytes;
    counted = packed + variable.bytes();
    // The gap must not improve the variable's alignment, which would hide a misaligned access.
    const Index first = end == 0 ? 0
                                 : packed + round_up(end + kSharedGap - packed,
                                                     std::max(kSharedGap, variable.alignment));
    if (first + variable.bytes() > 1 << kRankShift)
      reject("{} declares {} bytes of shared memory, or more", kernel_.name, counted);
    kernel_.shared_gaps.emplace_back(end, first);
    kernel_.shared_bytes = static_cast<int>(first + variable.bytes());
    symbol = shared_symbol(shared_addresses_[&variable] = first);
  } else if (variable.space == Space::local || variable.space == Space::param) {
    symbol = {
        Space::local, {}, static_cast<Wide>(round_up(kernel_.local_bytes, variable.alignment))};
    kernel_.local_bytes = static_cast<Index>(symbol.address) + variable.bytes();
  } else {
    return;
  }
  scope.symbols[variable.name] = symbol;
}

Symbol Translation::module_symbol(std::string_view name) {
  auto& symbols = module_scope_.symbols;
  if (const auto found = symbols.find(name); found != symbols.end()) return found->second;
  if (const Special special = isa_.special_named(name); special.value != nullptr) {
    kernel_.specials.emplace_back(special, new_register(false, false));
    return symbols[name] = {Space::reg, kernel_.specials.back().second};
  }
  if (const auto placed = addresses_.find(name); placed != addresses_.end())
    return {Space::global, {}, placed->second};
  const auto variable = std::ranges::find(module_.variables, name, &Variable::name);
  if (variable != module_.variables.end()) declare(*variable, module_scope_);
  if (!symbols.contains(name))
    throw NotDecoded{fmt::format("with the operand {}", in_quotes(name))};
  return symbols[name];
}

Symbol Translation::symbol(std::string_view name) {
  const std::size_t stem = name.find_last_not_of("0123456789") + 1;
  Index number = -1;
  std::from_chars(name.begin() + stem, name.end(), number);
  std::vector<Scope>& scopes = frames_.back().scopes;
  for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
    if (const auto found = scope->symbols.find(name); found != scope->symbols.end())
      return found->second;
    const auto found = scope->numbered.find(name.substr(0, stem));
    if (found == scope->numbered.end() || number < 0 || number >= found->second.count) continue;
    const auto [used, is_new] = found->second.used.try_emplace(number);
    if (is_new) used->second = new_register(found->second.type);
    return used->second;
  }
  return module_symbol(name);
}

int Translation::new_label() {
  label_steps_.push_back(0);
  return static_cast<int>(label_steps_.size() - 1);
}

int Translation::label(std::string_view name) {
  std::vector<Scope>& scopes = frames_.back().scopes;
  for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
    if (scope->labels.contains(name)) return scope->labels[name];
  }
  throw NotDecoded{fmt::format("to the unknown label {}", in_quotes(name))};
}

const std::vector<Term>& Translation::branch_targets(std::string_view name) {
  for (Scope& scope : frames_.back().scopes) {
    if (scope.branch_targets.contains(name)) return *scope.branch_targets[name];
  }
  throw NotDecoded{fmt::format("with the unknown targets {}", in_quotes(name))};
}

// A branch may come before its label, so a scope's labels are declared when it opens.
void Translation::declare_labels(const std::vector<Statement>& statements, std::size_t first) {
  Scope& scope = frames_.back().scopes.back();
  for (Index i = first, depth = 0; i < std::ssize(statements) && depth >= 0; ++i) {
    const Statement& each = statements[i];
    depth += each.kind == Statement::Kind::open ? 1 : each.kind == Statement::Kind::close ? -1 : 0;
    if (depth == 0 && each.kind == Statement::Kind::label) scope.labels[each.name] = new_label();
    if (i > 0 && each.name == ".branchtargets" && !each.arguments.empty())
      scope.branch_targets[statements[i - 1].name] = &each.arguments[0].terms;
  }
}

void Translation::translate_function(const Function& function, Scope parameters) {
  if (!bodies_.contains(&function)) bodies_[&function] = with_products_fused(parse_body(function));
  const std::vector<Statement>& statements = bodies_[&function];
  const int caller = frames_.empty() ? 0 : frames_.back().origin;
  frames_.push_back({&function, {std::move(parameters)}, new_label(), caller, caller});
  declare_labels(statements, 0);
  LocalArrays arrays;
  for (std::size_t i = 0; i < statements.size(); ++i) {
    const Statement& statement = statements[i];
    Frame& frame = frames_.back();
    if (std::ssize(kernel_.steps) > kMostInstructions || ++statements_ > 4 * kMostInstructions)
      reject("{} has over {} instructions, with its calls inlined", kernel_.name,
             kMostInstructions);
    if (frame.scopes.size() > kMostNesting || frames_.size() > kMostNesting)
      reject("PTX line {}: scopes or calls nest over {} deep", statement.line, kMostNesting);
    switch (statement.kind) {
      case Statement::Kind::open:
        frame.scopes.emplace_back();
        declare_labels(statements, i + 1);
        break;
      case Statement::Kind::close:
        if (frame.scopes.size() == 1)
          reject("PTX line {}: this '}}' ends no scope", statement.line);
        frame.scopes.pop_back();
        break;
      case Statement::Kind::label: place_label(label(statement.name)); break;
      case Statement::Kind::variable:
        declare(statement.variable, frame.scopes.back());
        if (LocalArrays::is_depot(statement.variable))
          arrays.declare(statement.variable, statements, kernel_);
        break;
      case Statement::Kind::location: {
        if (statement.place.line == 0) break;  // the compiler lost track of it
        const auto outer = frame.origins.find(statement.inlined_at);
        const int inlined_at = outer != frame.origins.end() ? outer->second : frame.call_origin;
        kernel_.origins.push_back({statement.place, inlined_at});
        frame.origin = frame.origins[statement.place] = std::ssize(kernel_.origins) - 1;
        break;
      }
      default: {
        const std::optional<Statement> numbered = arrays.numbered(statement);
        isa_.decode(*this, numbered ? *numbered : statement, frame.origin);
      }
    }
  }
  place_label(frames_.back().end_label);
  frames_.pop_back();
}

// The callee uses .param variables and the registers of its results in place. It gets a copy of an
// argument in a register, since it may change that.
void Translation::inline_call(std::string_view name, const std::vector<Term>& results,
                              const std::vector<Term>& arguments) {
  const auto callee = module_.functions.find(name);
  if (callee == module_.functions.end()) throw NotDecoded{"through a pointer"};
  const Function& function = callee->second;
  if (function.body.empty() || std::ranges::count(frames_, &function, &Frame::function) > 0) {
    throw NotDecoded{fmt::format("to {}, which is {}", demangled(std::string(name)),
                                 function.body.empty() ? "not in this module" : "recursive")};
  }
  Scope parameters;
  const auto copy_of = [&](const Term& term, const Type& type) {
    const Term copy{Term::Kind::name, "copy of an argument"};  // no PTX can spell it
    frames_.back().scopes.back().symbols[copy.name] = new_register(type);
    isa_.decode(*this,
                {.kind = Statement::Kind::instruction,
                 .name = type.is_wide() ? "mov.b64" : "mov.b32",
                 .arguments = {{.terms = {copy}}, {.terms = {term}}}},
                frames_.back().origin);
    return symbol(copy.name);
  };
  const auto bind = [&](const std::vector<Variable>& declared, const std::vector<Term>& given,
                        bool copies) {
    if (declared.size() != given.size()) throw NotDecoded{"with other arguments than its callee's"};
    for (std::size_t i = 0; i < given.size(); ++i) {
      const Type* type = type_named(declared[i].type);
      const bool is_register =
          declared[i].space == Space::reg && declared[i].elements == 1 && type != nullptr;
      if (given[i].kind != Term::Kind::name ||
          symbol(given[i].name).space != (is_register ? Space::reg : Space::local))
        throw NotDecoded{"with an argument of this form"};
      parameters.symbols[declared[i].name] =
          is_register && copies ? copy_of(given[i], *type) : symbol(given[i].name);
    }
  };
  bind(function.results, results, false);
  bind(function.parameters, arguments, true);
  translate_function(function, std::move(parameters));
}

}  // namespace kernvet::cuda::ptx
