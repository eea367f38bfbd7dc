// Chooses the instance of a generic function for one of PTX's integer types.
#pragma once

#include "emulator/isa/decoder.h"
#include "emulator/isa/lanewise.h"

namespace kernvet::cuda::ptx {

// NOLINTBEGIN(bugprone-branch-clone): the branches differ in type

// `map_for` takes a value of the C++ type, and returns a Map.
template <class MapFor>
Map for_integer(const Type& type, MapFor map_for) {
  Decoder::require(type.is_integer() && type.bits >= 16);
  if (type.is_signed()) {
    return type.bits == 16   ? map_for(std::int16_t())
           : type.bits == 32 ? map_for(std::int32_t())
                             : map_for(Index());
  }
  return type.bits == 16   ? map_for(std::uint16_t())
         : type.bits == 32 ? map_for(Word())
                           : map_for(Wide());
}

// For a function whose low bits depend only on its sources' low bits.
template <class MapFor>
Map for_width(const Type& type, MapFor map_for) {
  return type.is_wide() ? map_for(Wide()) : map_for(Word());
}

// NOLINTEND(bugprone-branch-clone)

// Emits `result = map(sources...)` from the instruction's arguments, which have these types.
void apply_to_arguments(Decoder& decoder, Map map, const Type& result,
                        std::initializer_list<Type> sources);

}  // namespace kernvet::cuda::ptx
