// One table says which instructions the emulator has, and which function decodes each. An
// instruction that fits no row is lacking.
#pragma once

#include <string_view>

namespace kernvet::cuda::ptx {

class Decoder;
using Decode = void(Decoder& decoder);

struct Opcode {
  // An instruction is real if its last modifier is a floating-point type, as in add.rn.f32.
  enum class Types { any, real, not_real };

  std::string_view name;  // what the instruction starts with, such as "cp.async.bulk"
  Decode* decode;
  Types types = Types::any;
};

// The row with the longest name that fits an instruction such as "ld.global.f32", or null.
const Opcode* find_opcode(std::string_view instruction);

}  // namespace kernvet::cuda::ptx
