// The verdict on one call of an op. Make a Case from a file or a descriptor, put a kernel's outputs
// in it, and call judge, then diagnose if it fails. Link kernvet::matcher, which holds no kernel.
#pragma once

#include "properties/diagnosis/diagnosis.h"
#include "properties/judge/judge.h"
#include "properties/op/descriptor.h"
#include "properties/registry/case_file.h"
#include "properties/registry/mismatch.h"
#include "support/error.h"
