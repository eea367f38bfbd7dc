// Lays a case out in memory that a worker process can map. Each tensor gets its own strides.
// Outputs start as NaN, and so do the guards: the gaps in each tensor, and some bytes at both of
// its ends. A kernel that reads the wrong place or skips an element then shows it in a result, and
// one that writes the wrong place changes a guard.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "properties/op/descriptor.h"
#include "properties/op/layouts.h"
#include "properties/worker/shared_memory.h"

namespace kernvet {

class PlacedCase {
 public:
  PlacedCase(Case inputs, const std::vector<OutputSlot>& outputs, const StrideChoices& strides,
             bool is_hollow = false);

  // Whether its large tensors are left untouched. Such a case cannot be collected.
  bool is_hollow() const { return is_hollow_; }
  const Case& call() const { return call_; }  // views into memory()
  const SharedMemory& memory() const { return *memory_; }

  struct Collected {
    Case result;         // the original inputs, and the outputs, dense
    std::string damage;  // a write to an input or outside every tensor; empty if none
  };
  // Once, after the kernel has run.
  Collected collect(const Names& may_change = {});
  // Before the kernel runs: the outputs start as this byte, repeated, in place of NaN.
  void fill_outputs(std::byte with);
  // Once the worker has let go of the memory, it may serve a later case.
  void allow_reuse() { memory_->allow_reuse(); }

 private:
  struct Region {
    std::string tensor;
    Index begin, end;     // bytes
    std::uint64_t guard;  // the bits of each element there
  };

  bool is_hollow_;
  Case inputs_;
  Case call_;
  std::shared_ptr<SharedMemory> memory_;
  std::vector<Region> regions_;
};

}  // namespace kernvet
