// Lays a case out in memory that a worker process can map. Each tensor gets its own strides, and
// every byte that is not an input (outputs, gaps, both ends) starts as NaN. A kernel that reads the
// wrong place or skips an element then shows it in a result, and one that writes the wrong place
// leaves a mark.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "properties/core/descriptor.h"

namespace kernvet {

// A layout is any of these, joined by '+':
//   permuted    the outer axes in reverse order
//   swapped     the two axes before the last change places, as between bhsd and bshd
//   transposed  the last axis is not the innermost
//   padded      a gap after each run along every axis
//   sliced      the middle third of wider rows, as K is of a fused QKV
//   spaced      a last stride of 2
//   unaligned   the base is one element past an aligned address
//   broadcastN  axis N (0 to 3) has stride 0; inputs only
//   farN        axis N's offsets cross 2^31 and 2^32 elements, over untouched memory
void check_layout(std::string_view tensor, std::string_view layout, bool is_output);

// Makes a dense tensor's values fit a layout with strides of 0.
void repeat_along_broadcast_axes(Tensor& tensor, std::string_view layout);

// Anonymous shared memory. Pages cost nothing until they are touched.
class SharedMemory {
 public:
  explicit SharedMemory(Index bytes);
  SharedMemory(int descriptor, Index bytes);  // maps another process's, and owns the descriptor
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  int descriptor() const { return descriptor_; }
  std::byte* data() const { return data_; }
  Index bytes() const { return bytes_; }
  void populate(Index first, Index bytes) const;  // ahead of writing all of them

 private:
  int descriptor_;
  Index bytes_;
  std::byte* data_ = nullptr;
};

class PlacedCase {
 public:
  PlacedCase(Case inputs, const std::vector<OutputSlot>& outputs, const StrideChoices& strides);

  const Case& call() const { return call_; }  // views into memory()
  const SharedMemory& memory() const { return *memory_; }

  struct Collected {
    Case result;         // the original inputs, and the outputs, dense
    std::string damage;  // a write to an input or outside every tensor; empty if none
  };
  // Once, after the kernel has run.
  Collected collect();

 private:
  struct Region {
    std::string tensor;
    Index begin, end;  // bytes
    std::byte poison;
  };

  Case inputs_;
  Case call_;
  std::shared_ptr<SharedMemory> memory_;
  std::vector<Region> regions_;
};

}  // namespace kernvet
