#include "emulator/ptx/syntax.h"

#include <bit>
#include <charconv>

#include "emulator/ptx/tokens.h"
#include "emulator/ptx/types.h"
#include "support/reject.h"

namespace kernvet::cuda::ptx {
namespace {

using Token = Tokens::Kind;

std::optional<Space> space_declared_by(std::string_view directive) {
  static constexpr std::pair<std::string_view, Space> kSpaces[] = {
      {".reg", Space::reg},     {".param", Space::param},   {".shared", Space::shared},
      {".local", Space::local}, {".global", Space::global}, {".const", Space::constant}};
  for (const auto& [name, space] : kSpaces) {
    if (directive == name) return space;
  }
  return std::nullopt;
}

Term parse_term(Tokens& tokens) {
  const bool is_negated = tokens.take_if("!");
  if (!is_negated && tokens.kind() != Token::name) return tokens.take_literal();
  Term term{Term::Kind::name, tokens.take(Token::name, "a name"), 0, is_negated};
  if (term.name == "generic" && tokens.take_if("(")) {  // its generic address is the same
    term.name = tokens.take(Token::name, "a name");
    tokens.expect(")");
  }
  if (tokens.take_if("+") || tokens.peek() == "-") term.bits = tokens.take_literal().bits;
  return term;
}

Argument parse_argument(Tokens& tokens) {
  using enum Argument::Form;
  Argument argument{tokens.take_if("{")   ? vector
                    : tokens.take_if("[") ? address
                    : tokens.take_if("(") ? list
                                          : plain};
  if (argument.form == list && tokens.take_if(")")) return argument;
  bool has_coordinates = false;
  do {
    has_coordinates = has_coordinates || (argument.form == address && tokens.take_if("{"));
    argument.terms.push_back(parse_term(tokens));
  } while (argument.form != plain && tokens.take_if(","));
  if (has_coordinates) tokens.expect("}");
  if (argument.form != plain) {
    tokens.expect(argument.form == vector ? "}" : argument.form == address ? "]" : ")");
  } else if (tokens.take_if("|")) {
    argument.form = pair;
    argument.terms.push_back(parse_term(tokens));
  }
  return argument;
}

// Reads a declaration from its state space up to its name.
Variable parse_kind(Tokens& tokens) {
  const std::optional<Space> space = space_declared_by(tokens.peek());
  if (!space) tokens.refuse("a state space, such as .param");
  tokens.take_any();
  Variable variable{*space};
  bool is_pointer = false;  // what follows .ptr describes the memory that it points to
  while (tokens.kind() == Token::directive) {
    const std::string_view word = tokens.take_any().substr(1);
    if (word == "align") {
      const Index alignment = tokens.take_count();
      if (!std::has_single_bit<std::uint64_t>(alignment) || alignment > 1 << 16)
        reject("PTX line {}: the alignment {} is no power of two to 2^16", tokens.line(),
               alignment);
      if (!is_pointer) variable.alignment = std::max(variable.alignment, alignment);
    } else if (word == "v2" || word == "v4") {
      variable.elements = word[1] - '0';
    } else if (word == "attribute") {
      for (std::string_view each; (each = tokens.take_any()) != ")";)
        variable.is_managed = variable.is_managed || each == ".managed";
    } else if (word == "ptr" || is_pointer) {
      is_pointer = true;
    } else {
      variable.type = word;
      variable.element_bytes = type_named(word) ? std::max(type_named(word)->bits / 8, 1) : 8;
    }
  }
  if (variable.type.empty()) tokens.refuse("a type");
  variable.alignment = std::max(variable.alignment, variable.bytes());
  return variable;
}

Variable parse_name_and_size(Tokens& tokens, Variable variable) {
  variable.name = tokens.take(Token::name, "a name");
  if (tokens.take_if("<")) {
    variable.numbered = tokens.take_count();
    tokens.expect(">");
  }
  while (tokens.take_if("[")) {
    variable.elements *= tokens.peek() == "]" ? 0 : tokens.take_count();
    if (variable.elements > kMostVariableBytes / variable.element_bytes) {
      reject("PTX line {}: {} has more than {} bytes", tokens.line(), in_quotes(variable.name),
             kMostVariableBytes);
    }
    tokens.expect("]");
  }
  if (!tokens.take_if("=")) return variable;
  while (!tokens.take_if(";")) {
    if (!tokens.take_if("{") && !tokens.take_if("}") && !tokens.take_if(","))
      variable.initializer.push_back(parse_term(tokens));
  }
  if (variable.elements == 0) variable.elements = std::ssize(variable.initializer);
  if (variable.initializer.empty() || std::ssize(variable.initializer) > variable.elements)
    reject("PTX line {}: the values do not fit {}", tokens.line(), in_quotes(variable.name));
  return variable;
}

std::vector<Variable> parse_variables(Tokens& tokens) {
  const Variable kind = parse_kind(tokens);
  std::vector<Variable> variables;
  do {
    variables.push_back(parse_name_and_size(tokens, kind));
    if (!variables.back().initializer.empty()) return variables;
  } while (tokens.take_if(","));
  tokens.expect(";");
  return variables;
}

std::vector<Variable> parse_parameters(Tokens& tokens) {
  std::vector<Variable> parameters;
  if (!tokens.take_if("(") || tokens.take_if(")")) return parameters;
  do {
    parameters.push_back(parse_name_and_size(tokens, parse_kind(tokens)));
  } while (tokens.take_if(","));
  tokens.expect(")");
  return parameters;
}

void parse_function(Tokens& tokens, ModuleSyntax& module) {
  Function function{.is_kernel = tokens.take_any() == ".entry"};
  function.results = parse_parameters(tokens);
  const std::string_view name = tokens.take(Token::name, "a function's name");
  function.parameters = parse_parameters(tokens);
  while (tokens.kind() == Token::directive) {
    const std::string_view directive = tokens.take_any();
    Index product = 1;
    std::array<std::uint32_t, 3> extent{1, 1, 1};
    for (std::size_t axis = 0; tokens.kind() == Token::number; ++axis) {
      const Index count = std::min<Index>(tokens.take_count(), 1 << 30);
      product = std::min<Index>(product * count, 1 << 30);
      extent[axis % 3] = count;
      tokens.take_if(",");
    }
    if (directive == ".maxntid") function.most_threads = product;
    if (directive == ".reqntid") function.required_threads = product;
    if (directive == ".maxnreg") function.most_registers = product;
    if (directive == ".minnctapersm") function.least_blocks = product;
    if (directive == ".reqnctapercluster") function.cluster = extent;
    if (directive == ".blocksareclusters") function.counts_grid_in_clusters = true;
    while (directive == ".pragma" && tokens.take_any() != ";") {
    }
  }
  if (tokens.take_if(";")) {
    module.functions.try_emplace(name, function);
    return;
  }
  function.line = tokens.line();
  function.body = tokens.take_braces();
  module.functions[name] = function;
}

SourcePlace parse_place(Tokens& tokens) {
  return {tokens.take_count(), tokens.take_count(), tokens.take_count()};
}

void parse_location(Tokens& tokens, Statement& statement) {
  statement.kind = Statement::Kind::location;
  statement.place = parse_place(tokens);
  while (tokens.take_if(",")) {
    if (tokens.take(Token::name, "inlined_at or function_name") == "inlined_at") {
      statement.inlined_at = parse_place(tokens);
    } else {
      parse_term(tokens);
    }
  }
}

void parse_instruction(Tokens& tokens, Statement& statement) try {
  if (tokens.take_if("@")) statement.guard = parse_term(tokens);
  statement.name = tokens.peek();
  tokens.take(Token::name, "an instruction");
  if (tokens.take_if(":")) {
    statement.kind = Statement::Kind::label;
    return;
  }
  while (!tokens.take_if(";")) {
    if (!statement.arguments.empty()) tokens.expect(",");
    statement.arguments.push_back(parse_argument(tokens));
  }
  statement.kind = Statement::Kind::instruction;
} catch (const InvalidInput&) {  // it may be PTX that we lack, which matters only if it is run
  while (tokens.take_any() != ";") {
  }
}

}  // namespace

ModuleSyntax parse_module(std::string_view text) {
  if (std::ssize(text) > kMostTextBytes)
    reject("the PTX has {} bytes, and the limit is {}", text.size(), kMostTextBytes);
  ModuleSyntax module;
  for (Tokens tokens(text, 1); tokens.kind() != Token::end;) {
    if (tokens.take_if(".version")) {
      tokens.take_literal();
    } else if (tokens.take_if(".address_size")) {
      tokens.expect("64");
    } else if (tokens.take_if(".target")) {
      do {
        const std::string_view name = tokens.take(Token::name, "a target, such as sm_80");
        if (!name.starts_with("sm_")) continue;
        module.target.suffix = {
            std::from_chars(name.begin() + 3, name.end(), module.target.arch).ptr, name.end()};
      } while (tokens.take_if(","));
    } else if (tokens.take_if(".file")) {
      const Index number = tokens.take_count();
      const std::string_view quoted = tokens.take(Token::string, "a file's name");
      module.files[number] = quoted.substr(1, quoted.size() - 2);
      while (tokens.take_if(",")) tokens.take_literal();
    } else if (tokens.take_if(".section")) {
      tokens.take_any();
      tokens.take_braces();
    } else if (tokens.take_if(".pragma") || tokens.take_if(".alias")) {
      while (tokens.take_any() != ";") {
      }
    } else if (tokens.peek() == ".entry" || tokens.peek() == ".func") {
      parse_function(tokens, module);
    } else if (space_declared_by(tokens.peek())) {
      for (Variable& each : parse_variables(tokens)) module.variables.push_back(std::move(each));
    } else if (!tokens.take_if(".visible") && !tokens.take_if(".extern") &&
               !tokens.take_if(".weak") && !tokens.take_if(".common")) {
      tokens.refuse("a function or a variable");
    }
  }
  if (module.target.arch == 0) reject("this is not PTX: it has no .target, such as sm_80");
  return module;
}

std::vector<Statement> parse_body(const Function& function) {
  using enum Statement::Kind;
  std::vector<Statement> statements;
  for (Tokens tokens(function.body, function.line); tokens.kind() != Token::end;) {
    if (std::ssize(statements) > 2 * kMostInstructions)
      reject("PTX line {}: a function has over {} statements", tokens.line(),
             2 * kMostInstructions);
    Statement statement{.line = tokens.line()};
    if (space_declared_by(tokens.peek())) {
      for (Variable& each : parse_variables(tokens))
        statements.push_back(
            {.kind = variable, .line = statement.line, .variable = std::move(each)});
      continue;
    }
    if (tokens.take_if(";")) continue;
    if (tokens.peek() == "{" || tokens.peek() == "}") {
      statement.kind = tokens.take_any() == "{" ? open : close;
    } else if (tokens.take_if(".loc")) {
      // Within inline assembly, LLVM's .loc counts the assembly's lines as the source's.
      const bool misleads = tokens.is_in_inline_asm();
      parse_location(tokens, statement);
      if (misleads) continue;
    } else if (contains({".pragma", ".callprototype", ".calltargets", ".branchtargets"},
                        tokens.peek())) {
      statement.name = tokens.take_any();
      statement.kind = instruction;
      Argument& names = statement.arguments.emplace_back(Argument{Argument::Form::list});
      for (; !tokens.take_if(";"); tokens.take_any()) {
        if (tokens.kind() == Token::name) names.terms.push_back({Term::Kind::name, tokens.peek()});
      }
    } else {
      parse_instruction(tokens, statement);
    }
    statements.push_back(std::move(statement));
  }
  return statements;
}

}  // namespace kernvet::cuda::ptx
