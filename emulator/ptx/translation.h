// From a kernel's statements to its steps: scopes, labels, variables and calls. What each opcode
// means is in isa/.
#pragma once

#include <unordered_map>

#include "emulator/ptx/kernel.h"
#include "emulator/ptx/types.h"

namespace kernvet::cuda::ptx {

using Addresses = std::map<std::string_view, Wide>;  // of the module's variables

// Special registers of our own, with names that no PTX can spell.
inline constexpr std::string_view kSharedStart = "shared start",
                                  kDynamicSharedStart = "dynamic shared start";

class Translation;
// What isa/ provides.
struct InstructionSet {
  void (*decode)(Translation& translation, const Statement& statement, int origin);
  Special (*special_named)(std::string_view name);
};

// A literal as a value of this type.
Wide literal_bits(const Term& term, const Type& type);

// Thrown while decoding an instruction that we lack. It becomes a step that says so if it is run.
struct NotDecoded {
  std::string reason;  // empty if it is the opcode or a modifier
};

// What a name stands for.
struct Symbol {
  Space space = Space::reg;
  Operand operand;  // of a register
  Wide address = 0;
  bool is_address_in_operand = false;  // and `address` is added to that
  bool is_predicate = false;
  std::optional<Operand> upper;  // the second half of a 128-bit register
};

// The kernel so far, as an instruction's decoder sees it.
class Translation {
 public:
  Translation(const ModuleSyntax& module, const Addresses& addresses, const InstructionSet& isa,
              const std::string& name);

  Kernel finish();
  Kernel& kernel() { return kernel_; }

  Symbol symbol(std::string_view name);  // throws NotDecoded
  Operand temporary(bool is_wide);
  Operand carry_flag();
  Operand constant(Wide bits, bool is_wide);

  // Labels are numbered until the kernel is finished.
  int label(std::string_view name);
  int return_label() const { return frames_.back().end_label; }
  bool is_in_kernel() const { return frames_.size() == 1; }
  const std::vector<Term>& branch_targets(std::string_view name);
  int new_label();
  void place_label(int label) { label_steps_[label] = std::ssize(kernel_.steps); }
  void inline_call(std::string_view name, const std::vector<Term>& results,
                   const std::vector<Term>& arguments);

 private:
  struct Numbered {
    Index count;
    Type type;
    std::unordered_map<Index, Symbol> used;
  };
  struct Scope {
    std::unordered_map<std::string_view, Symbol> symbols;
    std::unordered_map<std::string_view, Numbered> numbered;
    std::unordered_map<std::string_view, int> labels;
    std::unordered_map<std::string_view, const std::vector<Term>*> branch_targets;
  };
  struct Frame {
    const Function* function;
    std::vector<Scope> scopes;
    int end_label, call_origin, origin;
    std::map<SourcePlace, int> origins;
  };

  void translate_function(const Function& function, Scope parameters);
  void declare_labels(const std::vector<Statement>& statements, std::size_t first);
  void declare(const Variable& variable, Scope& scope);
  Symbol module_symbol(std::string_view name);
  Symbol shared_symbol(Wide address);
  Symbol new_register(const Type& type);
  Operand new_register(bool is_wide, bool is_temporary);

  const ModuleSyntax& module_;
  const Addresses& addresses_;
  InstructionSet isa_;
  Kernel kernel_;
  std::vector<Frame> frames_;
  Scope module_scope_;
  std::map<const Function*, std::vector<Statement>> bodies_;
  std::map<const Variable*, Wide> shared_addresses_;
  std::vector<Site> label_steps_;
  std::vector<bool> is_temporary_;  // by register
  std::map<std::pair<Wide, bool>, Operand> constants_;
  std::optional<Operand> carry_flag_;
  Index statements_ = 0;
  bool has_dynamic_shared_ = false;
};

// Gives each register its rows. Those that live within one run of straight code share rows, which
// keeps a warp's registers in the CPU's cache.
void allocate_registers(Kernel& kernel, const std::vector<bool>& is_temporary);

}  // namespace kernvet::cuda::ptx
