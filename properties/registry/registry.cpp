#include <algorithm>
#include <deque>

#include "lists/ops.h"
#include "properties/op/op.h"
#include "properties/op/own_op.h"
#include "reference/spec/checks.h"

namespace kernvet {

#define KERNVET_DECLARE(op) Op op##_definition();
KERNVET_EACH_OP(KERNVET_DECLARE)
#undef KERNVET_DECLARE

namespace {

struct Registry {
  std::deque<Op> ops;  // cases and descriptors point into it
  std::vector<const Op*> list;

  Registry() {
#define KERNVET_ADD(op) add(op##_definition());
    KERNVET_EACH_OP(KERNVET_ADD)
#undef KERNVET_ADD
  }

  const Op& add(Op added) {
    for (const Op& op : ops) {
      if (op.name == added.name) reject("there is already an op named {}", op.name);
    }
    return *list.emplace_back(&ops.emplace_back(make_op(std::move(added))));
  }
};

Registry& the_registry() {
  static Registry registry;
  return registry;
}

thread_local const std::vector<const Op*>* ops_in_scope = nullptr;

}  // namespace

OpScope::OpScope(const std::vector<const Op*>& own) : outer_(ops_in_scope) {
  for (const Op* op : the_registry().list) {
    if (std::ranges::count(own, op->name, &Op::name) == 0) ops_.push_back(op);
  }
  ops_.insert(ops_.end(), own.begin(), own.end());
  ops_in_scope = own.empty() ? nullptr : &ops_;
}

OpScope::~OpScope() { ops_in_scope = outer_; }

const std::vector<const Op*>& all_ops() {
  return ops_in_scope != nullptr ? *ops_in_scope : the_registry().list;
}

const Op& register_op(Op added) { return the_registry().add(std::move(added)); }

const Op& op_named(std::string_view name) {
  Names known;
  for (const Op* op : all_ops()) {
    if (op->name == name) return *op;
    known.push_back(op->name);
  }
  reject_unknown("op", name, known);
}

}  // namespace kernvet
