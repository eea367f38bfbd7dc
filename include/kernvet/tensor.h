// Tensors, their element types, and the errors that every call may throw. A TensorView describes
// memory that the caller owns, so no call copies or frees a caller's tensor.
#pragma once

#include "reference/spec/dtype.h"
#include "reference/spec/tensor.h"
#include "support/error.h"
