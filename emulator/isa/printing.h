// The calls that hand text to the host: printf and assert. Their arguments are generic pointers,
// whose reads are checked as a load's are.
#pragma once

#include "emulator/isa/decoder.h"

namespace kernvet::cuda::ptx {

void emit_printf(Decoder& d, const std::vector<Term>& results, const std::vector<Term>& arguments);
void emit_failed_assertion(Decoder& d, const std::vector<Term>& arguments);

}  // namespace kernvet::cuda::ptx
