#include "emulator/ptx/fusing.h"

#include <algorithm>
#include <span>
#include <unordered_map>

namespace kernvet::cuda::ptx {
namespace {

bool has_opcode(const Statement& statement, std::string_view opcode) {
  return statement.kind == Statement::Kind::instruction &&
         statement.name.substr(0, statement.name.find('.')) == opcode;
}

bool has_plain_arguments(const Statement& statement, std::size_t count) {
  return statement.arguments.size() == count &&
         std::ranges::all_of(statement.arguments, [](const Argument& each) {
           return each.form == Argument::Form::plain && each.terms.size() == 1;
         });
}

std::string_view register_at(const Statement& statement, int place) {
  return statement.arguments[place].terms[0].name;
}

class Fuser {
 public:
  explicit Fuser(std::vector<Statement>& statements) : statements_(statements) {
    // A name may mean another register after a declaration, or after the scope of one.
    std::vector<bool> scope_declares{false};
    int stretch = 0;
    for (const Statement& each : statements) {
      using enum Statement::Kind;
      if (each.kind == open) scope_declares.push_back(false);
      if (each.kind == variable) scope_declares.back() = true;
      const bool ends = each.kind == label || each.kind == variable || has_opcode(each, "bra") ||
                        has_opcode(each, "call") || (each.kind == close && scope_declares.back());
      if (each.kind == close && scope_declares.size() > 1) scope_declares.pop_back();
      for (const Argument& argument : each.arguments) {
        for (const Term& term : argument.terms) {
          if (term.kind == Term::Kind::name) mentions_[term.name].push_back(stretches_.size());
        }
      }
      stretches_.push_back(stretch += ends ? 1 : 0);
    }
  }

  // Of two products in one sum, ptxas fuses the first.
  void fuse_all() {
    std::vector<Use> all;
    for (std::size_t mul = 0; mul < statements_.size(); ++mul) {
      const Statement& each = statements_[mul];
      if (!has_opcode(each, "mul") || each.guard || !has_plain_arguments(each, 3)) continue;
      const std::string_view modifiers = each.name.substr(3);
      const std::string_view type = modifiers.substr(modifiers.starts_with(".ftz") ? 4 : 0);
      std::vector<Use> uses;
      if (contains({".f16", ".f16x2", ".bf16", ".bf16x2", ".f32", ".f32x2", ".f64"}, type) &&
          find_uses(mul, mul, false, uses))
        all.insert(all.end(), uses.begin(), uses.end());
    }
    std::ranges::stable_sort(all, {}, &Use::place);
    for (const Use& use : all) fuse(use);
  }

 private:
  struct Use {
    std::size_t mul, sum;
    int place;  // of the product among the sum's arguments
    bool is_negated;
  };

  // Adds the uses of what the statement `source` assigns. Returns false if one cannot be fused.
  bool find_uses(std::size_t mul, std::size_t source, bool is_negated, std::vector<Use>& uses,
                 int depth = 0) {
    const std::string_view product = register_at(statements_[source], 0);
    const std::vector<std::size_t>& mentions = mentions_[product];
    if (depth > kMostNesting || mentions.empty() || mentions[0] != source) return false;
    for (const std::size_t at : std::span(mentions).subspan(1)) {
      const Statement& user = statements_[at];
      if (at == source || stretches_[at] != stretches_[mul]) return false;
      const bool negates = has_opcode(user, "neg");
      if ((negates || has_opcode(user, "mov")) && !user.guard && has_plain_arguments(user, 2)) {
        if (!find_uses(mul, at, is_negated != negates, uses, depth + 1)) return false;
      } else if (can_fuse(mul, at) && register_at(user, 0) != product) {
        uses.push_back({mul, at, register_at(user, 1) == product ? 1 : 2, is_negated});
      } else {
        return false;
      }
    }
    return true;
  }

  bool can_fuse(std::size_t mul, std::size_t at) {
    const Statement& sum = statements_[at];
    if (!(has_opcode(sum, "add") || has_opcode(sum, "sub")) || !has_plain_arguments(sum, 3))
      return false;
    Names modifiers = split(sum.name.substr(3), ".");
    std::erase(modifiers, "sat");
    return modifiers == split(statements_[mul].name.substr(3), ".") &&
           !is_assigned_between(register_at(statements_[mul], 1), mul, at) &&
           !is_assigned_between(register_at(statements_[mul], 2), mul, at);
  }

  bool is_assigned_between(std::string_view name, std::size_t first, std::size_t last) {
    const std::vector<std::size_t>& mentions = mentions_[name];
    return std::any_of(std::ranges::upper_bound(mentions, first),
                       std::ranges::lower_bound(mentions, last), [&](std::size_t at) {
                         return std::ranges::count(statements_[at].arguments[0].terms, name,
                                                   &Term::name) > 0;
                       });
  }

  void fuse(const Use& use) {
    Statement& sum = statements_[use.sum];
    if (sum.fusion) return;
    const bool subtracts = has_opcode(sum, "sub");
    const std::vector<Argument>& factors = statements_[use.mul].arguments;
    sum.fusion = {.negates_product = use.is_negated != (subtracts && use.place == 2),
                  .negates_addend = subtracts && use.place == 1};
    sum.arguments = {sum.arguments[0], factors[1], factors[2], sum.arguments[3 - use.place]};
  }

  std::vector<Statement>& statements_;
  std::vector<int> stretches_;  // by statement, the number of its stretch of straight code
  std::unordered_map<std::string_view, std::vector<std::size_t>> mentions_;  // of each name
};

}  // namespace

std::vector<Statement> with_products_fused(std::vector<Statement> statements) {
  Fuser(statements).fuse_all();
  return statements;
}

}  // namespace kernvet::cuda::ptx
