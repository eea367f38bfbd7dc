// PTX as it is written. A module is read once, without its functions' bodies; a body is read when a
// kernel that needs it is first launched. All names are views of the module's text.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/integers.h"
#include "support/names.h"

namespace kernvet::cuda::ptx {

// The limits of the parser and decoder. PTX beyond them is refused.
inline constexpr Index kMostTextBytes = Index{256} << 20;
inline constexpr Index kMostVariableBytes = Index{256} << 20;  // of a module, in all
inline constexpr Index kMostInstructions = 2'000'000;          // of a kernel, with calls inlined
inline constexpr int kMostNesting = 64;                        // of scopes and calls

enum class Space : std::uint8_t { generic, global, constant, shared, local, param, reg };

struct Term {
  enum class Kind { name, integer, f32, f64 };
  Kind kind = Kind::integer;
  std::string_view name;
  std::uint64_t bits = 0;   // a literal's, or the offset that is added to a name
  bool is_negated = false;  // !p
};

struct Argument {
  enum class Form { plain, pair, vector, address, list };  // a  a|b  {a,b}  [a+4]  (a,b)
  // A tensor map's [a, {x, y}] is an address with three terms.
  Form form = Form::plain;
  std::vector<Term> terms;
};

struct Variable {
  Space space = Space::reg;
  std::string_view name, type;
  Index alignment = 1;
  Index element_bytes = 0;
  Index elements = 1;  // 0 for an array of no stated size
  Index numbered = 0;  // %r<9> declares %r0 to %r8
  bool is_managed = false;
  std::vector<Term> initializer;

  Index bytes() const { return elements * element_bytes; }
};

struct SourcePlace {
  Index file = 0, line = 0, column = 0;
  auto operator<=>(const SourcePlace&) const = default;
};

// See fusing.h.
struct Fusion {
  bool negates_product, negates_addend;
};

struct Statement {
  // `unread` is text up to a semicolon that fits nothing else.
  enum class Kind { instruction, label, open, close, variable, location, unread };
  Kind kind = Kind::unread;
  int line = 0;           // of the PTX
  std::string_view name;  // a label, or an opcode with its modifiers
  std::optional<Term> guard;
  std::vector<Argument> arguments;
  Variable variable;
  SourcePlace place, inlined_at;
  std::optional<Fusion> fusion;
};

struct Function {
  bool is_kernel = false;
  std::vector<Variable> results, parameters;
  Index most_threads = 0, required_threads = 0;  // 0 if it does not say
  Index most_registers = 0, least_blocks = 1;
  std::optional<std::array<std::uint32_t, 3>> cluster;  // the blocks that it requires
  bool counts_grid_in_clusters = false;
  std::string_view body;  // empty if it is only declared
  int line = 0;           // of the body
};

struct Target {
  int arch = 0;             // 80 for sm_80
  std::string_view suffix;  // "a" if it is for that GPU alone, or "f" for its family

  std::string name() const { return "sm_" + std::to_string(arch) + std::string(suffix); }
  bool runs_on(int gpu) const {
    return suffix == "a" ? gpu == arch : gpu >= arch && (suffix != "f" || gpu / 10 == arch / 10);
  }
};

struct ModuleSyntax {
  Target target;
  std::map<std::string_view, Function> functions;
  std::vector<Variable> variables;
  std::map<Index, std::string_view> files;
};

// Both throw InvalidInput, with the line.
ModuleSyntax parse_module(std::string_view text);
std::vector<Statement> parse_body(const Function& function);

}  // namespace kernvet::cuda::ptx
