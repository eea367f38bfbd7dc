#include "properties/draw/trees.h"

#include <memory>

#include "include/kernvet/rapidcheck.h"
#include "properties/draw/fitting.h"
#include "properties/draw/schedule.h"
#include "properties/draw/simplify.h"
#include "properties/judge/relations.h"
#include "reference/spec/checks.h"

namespace kernvet {
namespace {

using Tree = rc::Shrinkable<Descriptor>;

// Shrinking may remove something that the relation of a case needs. Only small cases are tested for
// that, since the test makes their tensors.
bool is_valid(const Descriptor& descriptor) try {
  if (work_of(descriptor) > kSmallWork) return true;
  const Case inputs = generate(descriptor);
  for (const Relation& relation : relations_of(*descriptor.op)) {
    if (relation.name == descriptor.fields.word("relation")) relation.calls(inputs);
  }
  return true;
} catch (const InvalidInput&) {
  return false;
}

// A node of the tree, whose branches are made only as they are visited.
struct Node {
  Descriptor descriptor;
  std::shared_ptr<const Limits> limits;
  bool only_valid;

  Descriptor value() const { return descriptor; }
  rc::Seq<Tree> shrinks() const;
};

struct Branches {
  Node parent;
  std::vector<Edit> edits;
  std::size_t next = 0;

  rc::Maybe<Tree> operator()() {
    while (next < edits.size()) {
      Node child = parent;
      if (apply_within(*parent.limits, edits[next++], child.descriptor) &&
          (!parent.only_valid || is_valid(child.descriptor)))
        return rc::makeShrinkable<Node>(std::move(child));
    }
    return rc::Nothing;
  }
};

rc::Seq<Tree> Node::shrinks() const {
  return rc::makeSeq<Branches>(Branches{*this, simplifications_of(descriptor, *limits)});
}

}  // namespace

Tree tree_of(const Descriptor& descriptor, const Limits& limits) {
  return rc::makeShrinkable<Node>(Node{descriptor, std::make_shared<Limits>(limits), false});
}

rc::Gen<Descriptor> cases_of(const Op& op, const Limits& limits) {
  constexpr std::uint64_t kIndices = std::uint64_t{1} << 60;
  const auto schedule = std::make_shared<const Schedule>(op, limits, 0);
  return [schedule](const rc::Random& random, int /*size*/) {
    const auto index = static_cast<Index>(rc::Random(random).next() % kIndices);
    return rc::makeShrinkable<Node>(
        Node{schedule->at(index), {schedule, &schedule->limits()}, true});
  };
}

rc::Gen<Descriptor> gen::descriptors(std::string_view op_name, std::string_view words) {
  const Op& op = op_named(op_name);
  Limits limits{.dense = true, .small = true};
  for (const std::string_view assignment : split(words, " ")) {
    const std::size_t equals = assignment.find('=');
    if (equals == std::string_view::npos)
      reject("the limits hold {}, expected key=value", in_quotes(assignment));
    const std::string name(assignment.substr(0, equals)), word(assignment.substr(equals + 1));
    check_pin(op, name, word);
    limits.pinned[name].push_back(word);
  }
  // Only `check` acts on these two fields, so a user's own property never gets them.
  limits.pinned.insert({{"relation", {""}}, {"extras", {"false"}}});
  return cases_of(op, limits);
}

}  // namespace kernvet
