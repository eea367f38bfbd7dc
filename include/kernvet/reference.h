// The float64 reference of every op, such as kernvet::reference::attention. Each returns the exact
// outputs, and how far a sound kernel may be from them. Link kernvet::reference.
#pragma once

#include "lists/reference_ops.h"
#include "support/error.h"
