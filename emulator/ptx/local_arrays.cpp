#include "emulator/ptx/local_arrays.h"

#include <set>

#include "support/reject.h"

namespace kernvet::cuda::ptx {
namespace {

std::optional<Wide> offset_of_array(const Statement& statement) {
  const std::vector<Argument>& arguments = statement.arguments;
  if (statement.name != "add.u64" || arguments.size() != 3 || arguments[1].terms.size() != 1 ||
      arguments[2].terms.size() != 1)
    return std::nullopt;
  const Term &base = arguments[1].terms[0], &offset = arguments[2].terms[0];
  if ((base.name != "%SP" && base.name != "%SPL") || offset.kind != Term::Kind::integer)
    return std::nullopt;
  return offset.bits;
}

}  // namespace

void LocalArrays::declare(const Variable& depot, const std::vector<Statement>& body,
                          Kernel& kernel) {
  std::set<Index> offsets;
  for (const Statement& statement : body) {
    const std::optional<Wide> offset = offset_of_array(statement);
    if (offset && *offset < static_cast<Wide>(depot.bytes()))
      offsets.insert(static_cast<Index>(*offset));
  }
  const Index start = kernel.local_bytes - depot.bytes();
  for (auto offset = offsets.begin(); offset != offsets.end(); ++offset) {
    const auto next = std::next(offset);
    kernel.local_arrays.push_back(
        {start + *offset, (next != offsets.end() ? *next : depot.bytes()) - *offset});
    numbers_[*offset] = kernel.local_arrays.size();
  }
  if (kernel.local_arrays.size() >= 1 << kLocalArrayBits)
    reject("{} has over {} local arrays, with its calls inlined", kernel.name,
           (1 << kLocalArrayBits) - 1);
}

std::optional<Statement> LocalArrays::numbered(const Statement& statement) const {
  const std::optional<Wide> offset = offset_of_array(statement);
  if (!offset || !numbers_.contains(*offset)) return std::nullopt;
  Statement copy = statement;
  copy.arguments[2].terms[0].bits += numbers_.at(*offset) << kLocalArrayShift;
  return copy;
}

}  // namespace kernvet::cuda::ptx
