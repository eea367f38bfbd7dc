// Lays a case out in memory that a worker process can map. Each tensor gets its own strides, and
// every byte that is not an input (outputs, gaps, both ends) starts as NaN. A kernel that reads the
// wrong place or skips an element then shows it in a result, and one that writes the wrong place
// leaves a mark.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "properties/op/descriptor.h"
#include "properties/op/layouts.h"

namespace kernvet {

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
