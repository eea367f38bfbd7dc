// mov, with its packing and unpacking, and the conversions between state spaces.
#include "emulator/isa/access.h"
#include "emulator/isa/formats.h"

namespace kernvet::cuda::ptx {
namespace {

const Type& bits_type(int bits) {
  const Type* type = type_named("b" + std::to_string(bits));
  Decoder::require(type != nullptr);
  return *type;
}

// Such a register is copied, packed from two halves, or unpacked into them.
void decode_mov_of_128_bits(Decoder& d) {
  for (int half = 0; half < 2; ++half) {
    const auto is_packed = [&](int index) { return d.argument(index).terms.size() == 1; };
    d.assign(is_packed(0) ? d.halves(0)[half] : d.result(d.vector(0, 2)[half], kB64),
             is_packed(1) ? d.halves(1)[half] : d.source(d.vector(1, 2)[half], kB64));
  }
}

}  // namespace

void decode_mov(Decoder& d) {
  if (d.take("b128")) return decode_mov_of_128_bits(d);
  const Type type = d.take_type();
  const int results = std::ssize(d.argument(0).terms), sources = std::ssize(d.argument(1).terms);
  const int parts = results * sources;
  d.require((results == 1 || sources == 1) && (parts == 1 || parts == 2 || parts == 4));
  if (parts == 1) return d.assign(d.result(0, type), d.source(1, type));
  const Type& part = bits_type(type.bits / parts);
  if (sources > 1) {
    std::vector<Operand> values;
    for (const Term& term : d.vector(1, parts)) values.push_back(d.source(term, part));
    if (parts == 4)
      values = {packed(d, values[0], values[1], part.bits),
                packed(d, values[2], values[3], part.bits)};
    return d.assign(d.result(0, type), packed(d, values[0], values[1], type.bits / 2));
  }
  const Operand whole = d.source(1, type);
  const Map map = type.is_wide()
                      ? lanewise([](Wide a, Word shift) -> Word { return a >> shift % 64; })
                      : lanewise([](Word a, Word shift) { return a >> shift % 32; });
  for (int i = 0; i < parts; ++i)
    d.apply(map, d.result(d.vector(0, parts)[i], part), {whole, d.constant(i * part.bits)});
}

void decode_address_conversion(Decoder& d) {
  const bool is_from_generic = d.take("to");
  const Space space = take_space(d);
  d.require(d.take_type().is_wide() && space != Space::generic);
  d.apply(kAdd64, d.result(0, kB64),
          {d.source(1, kB64),
           d.constant(is_from_generic ? -window_of(space) : window_of(space), true)});
}

void decode_space_test(Decoder& d) {
  const bool names_cluster = d.has("shared::cluster");
  const Space space = take_space(d);
  d.require(space != Space::generic && space != Space::constant);
  if (space == Space::shared && !names_cluster) {
    d.apply(lanewise([](Wide address, Word start) {
              return address - window_of(Space::shared) - start < 1 << kRankShift;
            }),
            d.result(0, kPredicate),
            {d.source(1, kB64), d.translation().symbol(kSharedStart).operand});
    return;
  }
  d.apply(lanewise([](Wide address, Wide window) { return address >> 56 << 56 == window; }),
          d.result(0, kPredicate), {d.source(1, kB64), d.constant(window_of(space), true)});
}

}  // namespace kernvet::cuda::ptx
