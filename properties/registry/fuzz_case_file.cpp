// libFuzzer's entry: any bytes either make a validated case or throw InvalidInput. scripts/fuzz.sh
// builds and runs it.
#include <cstdint>

#include "properties/registry/case_file.h"
#include "support/error.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace kernvet;
  try {
    io::TensorFile file = io::parse_tensors(std::as_bytes(std::span(data, size)), "q");
    const bool names_op = file.metadata.contains("op");
    to_case(std::move(file), {.op = names_op ? "" : "attention"});
  } catch (const InvalidInput&) {
  }
  return 0;
}
