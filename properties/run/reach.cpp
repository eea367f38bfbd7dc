#include "properties/run/reach.h"

#include <algorithm>
#include <cmath>

#include "properties/draw/generator.h"

namespace kernvet {
namespace {

void add_new(std::vector<std::string>& to, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (std::ranges::count(to, name) == 0) to.push_back(name);
  }
}

std::map<std::string, Index> sizes_by_name(const Descriptor& descriptor) {
  std::map<std::string, Index> sizes;
  for (const std::string_view name : descriptor.fields.names()) {
    const auto* size = std::get_if<Index>(&descriptor.fields.value(name));
    if (size != nullptr && is_size(*descriptor.op, name)) sizes[std::string(name)] = *size;
  }
  return sizes;
}

Reach of_hollow(const Descriptor& descriptor) {
  Reach reach{.largest_launched = sizes_by_name(descriptor)};
  Index largest = 1;
  for (const auto& [name, size] : reach.largest_launched) {
    reach.most_launched = std::max(reach.most_launched, largest * size);
    largest = std::max(largest, size);
  }
  return reach;
}

}  // namespace

void Reach::add(const Descriptor& descriptor, const Trial& passed) {
  const Op& op = *descriptor.op;
  if (passed.is_hollow) {
    const auto launches = passed.account.counts.find("launches");
    if (launches != passed.account.counts.end() && launches->second > 0) add(of_hollow(descriptor));
    return;
  }
  if (has_empty_operand(passed.result)) return;
  Reach own{.unjudged = {passed.withheld.begin(), passed.withheld.end()},
            .types = {std::string(name_of(passed.result[op.schema.operands()[0]].dtype))},
            .notes = passed.notes,
            .counts = passed.account.counts,
            .variants = passed.account.variants};
  add_new(own.notes, passed.verdict.notes);
  for (const OutputVerdict& output : passed.verdict.outputs) {
    if (output.unjudged + output.undefined < output.elements) own.judged.push_back(output.name);
    if (std::isfinite(output.resolution))
      own.resolution[own.types[0]][output.name] = output.resolution;
    own.sampled_from += output.elements;
    own.sampled_elements += output.elements - output.unjudged;
  }
  own.sampled_cases = own.sampled_elements < own.sampled_from ? 1 : 0;
  if (own.sampled_cases == 0) own.sampled_from = own.sampled_elements = 0;
  own.largest = sizes_by_name(descriptor);
  add(own);
  std::ranges::sort(judged, {}, [&](const std::string& name) {
    return std::ranges::find(op.schema.outputs(), name);
  });
}

void Reach::add(const Reach& other) {
  add_new(judged, other.judged);
  add_new(unjudged, other.unjudged);
  add_new(unused, other.unused);
  add_new(types, other.types);
  std::ranges::sort(types, {}, dtype_named);
  add_new(notes, other.notes);
  for (const auto& [name, size] : other.largest) largest[name] = std::max(largest[name], size);
  for (const auto& [name, size] : other.largest_launched)
    largest_launched[name] = std::max(largest_launched[name], size);
  most_launched = std::max(most_launched, other.most_launched);
  for (const auto& [name, count] : other.counts) counts[name] += count;
  for (const auto& [type, outputs] : other.resolution) {
    for (const auto& [output, finest] : outputs) {
      double& own = resolution[type].try_emplace(output, finest).first->second;
      own = std::min(own, finest);
    }
  }
  variants = std::max(variants, other.variants);
  if (lacking.empty()) lacking = other.lacking;
  sampled_cases += other.sampled_cases;
  sampled_from += other.sampled_from;
  sampled_elements += other.sampled_elements;
}

}  // namespace kernvet
