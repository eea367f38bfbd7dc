#include "properties/op/additions.h"

#include "properties/op/op.h"
#include "properties/op/pins.h"

namespace kernvet {

bool is_added(const Op& op, std::string_view name) {
  if (const TensorSpec* tensor = op.schema.find(name)) return tensor->is_added;
  const OptionSpec* setting = setting_named(op, name);
  return setting != nullptr && !setting->added_for.empty();
}

bool has_added_choice(const Options& options, std::string_view name) {
  const Names& added = options.spec(name).added_choices;
  return !added.empty() && contains(added, options.word(name));
}

}  // namespace kernvet
