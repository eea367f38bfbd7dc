// What the instructions that touch memory share: their spaces, addresses, checks and counts.
#pragma once

#include "emulator/isa/decoder.h"
#include "emulator/machine/block.h"

namespace kernvet::cuda::ptx {

Space take_space(Decoder& d);
// Takes the modifiers and the operand that only guide the caches. `arguments` counts the others.
void take_cache_hints(Decoder& d, int arguments);

struct AddressOperand {
  Operand base;
  Index offset;
  Space space;  // a call's .param variables are in local memory
};
// A tensor map's address is followed by its coordinates.
AddressOperand take_address(Decoder& d, int index, Space space, int coordinates = 0);
Operand with_offset_added(Decoder& d, const AddressOperand& address);

inline Accessor accessor_of(const Warp& warp, int lane) {
  return {warp.id, Word{1} << lane, warp.site};
}
// A byte of some block's shared memory.
struct SharedPlace {
  Word rank, address;
};
// Where a lane's shared or generic address points. A shared address is taken for one of the lane's
// own block unless `names_cluster`. Throws Fault if it is in another space.
SharedPlace shared_place_of(const Step& step, Warp& warp, int lane, const Operand& base,
                            Index offset, bool names_cluster);
// The same for an address that must be in the lane's own block.
Word shared_address_of(const Step& step, Warp& warp, int lane, const Operand& base, Index offset);
// The blocks that a multicast's mask names. Throws Fault if it names none.
Word ranks_in_mask(const Operand& mask, const Warp& warp, int lane);

// What each lane of a step reads or writes: `elements` of one type, at its address plus `offset`.
struct Transfer {
  Space space;
  Index offset;
  int element_bytes, elements;
  bool is_signed;

  int bytes() const { return element_bytes * elements; }
};
// Marks the step as an access, and tells the race checks how small the kernel's accesses are.
Transfer describe_access(Decoder& d, Step& step, const AddressOperand& address, const Type& type,
                         int elements, bool writes);

struct Semantics {
  bool is_strong = false, is_volatile = false;
  bool releases = false, acquires = false;
  bool is_for_gpu = true, is_for_cluster = true;  // the scope is at least so wide
  bool skips_cache = false;                       // older code polls with ld.cg
  bool is_read_only = false;                      // ld.global.nc
};
// Takes .relaxed, .acquire, .volatile and the like, with a scope.
Semantics take_semantics(Decoder& d);
// Call the first for a fence and before a strong write, and the second after a strong read.
void note_release(const Semantics& semantics, Warp& warp);
void note_acquire(const Step& step, Warp& warp, bool may_be_flag = true);
// Call this for a fence, and after a strong read has heard its signals.
void refresh_cache(const Semantics& semantics, Warp& warp);

// An ld into these registers, or an st of them.
void emit_load_or_store(Decoder& d, bool stores, const AddressOperand& address, const Type& type,
                        const std::vector<Operand>& values, const Semantics& semantics = {});

// The map at a lane's generic address, for a copy. Throws Fault, or Lacking.
TensorMap read_tensor_map(const Step& step, Warp& warp, int lane, const Operand& base,
                          Index offset);

// Some lanes' access to one space.
class Access {
 public:
  // Throws Fault if an address is undefined.
  Access(const Step& step, Warp& warp, Word lanes, const Operand& base, Index offset, int bytes);

  // Calls visit(space, lanes) for each space that lanes address, with addresses relative to it.
  // The shared memory of each block is visited apart.
  template <class Visit>
  void for_each_space(Space space, Visit visit) {
    const bool is_generic = space == Space::generic;
    if (!is_generic && (space != Space::shared || !warp_.block.ordering.has_several_blocks()))
      return visit(space, lanes_);
    for (const Space each : {Space::shared, Space::local, Space::param, Space::global}) {
      Word lanes = is_generic ? take_lanes_in(each) : std::exchange(lanes_, 0);
      while (lanes != 0) {
        const Word some = each == Space::shared ? enter_block(lanes, is_generic) : lanes;
        visit(each, some);
        lanes &= ~some;
      }
    }
  }
  // That of the block which the lanes of the running visit address.
  SharedMemory& shared() const { return *shared_; }
  // For an instruction that reaches only its own block's memory, and takes no generic address.
  void enter_own_block() { enter_block(lanes_, false); }

  Accessor by(int lane) const { return {warp_.id, Word{1} << lane, warp_.site, step_.is_strong}; }
  Wide address(int lane) const { return addresses_[lane]; }
  Word shared_address(int lane) const {
    return static_cast<Word>(std::min<Wide>(addresses_[lane], kAllLanes));
  }
  // Without its array's number; see local_arrays.h.
  Index local_address(int lane) const { return static_cast<std::int32_t>(addresses_[lane]); }
  const LaneAccess& in_shared(Word lanes);

  // These throw Fault. The first checks all of the lanes, and counts their sectors.
  const LaneAccess& check_global(Word lanes, const char* verb);
  Region* common_region() const { return common_region_; }  // null if they lie in several
  Region& region(int lane) const {
    return common_region_ != nullptr ? *common_region_ : *regions_[lane];
  }
  // The lanes whose read gives a value that a skipped block might have changed; see skimming.h.
  Word unknown_lanes(Word lanes) const;
  std::byte* global(int lane) const { return host_pointer(addresses_[lane]); }
  std::byte* local(int lane, const char* verb) const;
  const std::byte* parameter(int lane) const;

 private:
  Word take_lanes_in(Space space);
  Word enter_block(Word lanes, bool is_generic);  // returns the lanes that address the first one
  void check_within(int lane, Index address, Kernel::Place bounds, const char* verb,
                    const char* what) const;

  const Step& step_;
  Warp& warp_;
  SharedMemory* shared_;
  Word lanes_;
  int bytes_;
  alignas(64) Wide addresses_[kWarp];
  LaneAccess chosen_;
  Region *common_region_ = nullptr, *regions_[kWarp];
};

}  // namespace kernvet::cuda::ptx
