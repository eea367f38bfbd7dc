// `Op` was released as plain names and function pointers, which cannot own anything. This makes an
// Op that is a view of an OpDefinition, and a definition for an Op that a program filled in itself.
#pragma once

#include "properties/op/definition.h"

namespace kernvet::released {

Op view_of(std::shared_ptr<const OpDefinition> definition);

// Such an Op has no schema, so its tensors' roles are read from their names, as they were.
const OpDefinition& definition_by_spelling(const Op& op);

}  // namespace kernvet::released
