// The emulated GPU's memory is the host's. But host code that touches device memory crashes on a
// GPU, and must not work here. So a pointer to such memory has a bit set that makes it invalid for
// the CPU.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kernvet::cuda::ptx {

using Address = std::uint64_t;

inline constexpr Address kDeviceBit = Address{1} << 48;

// Where the emulator finds the bytes.
inline std::byte* host_pointer(Address address) {
  return reinterpret_cast<std::byte*>(address & ~kDeviceBit);  // NOLINT(performance-no-int-to-ptr)
}
inline std::byte* host_pointer(const void* pointer) {
  return host_pointer(reinterpret_cast<Address>(pointer));
}

}  // namespace kernvet::cuda::ptx
