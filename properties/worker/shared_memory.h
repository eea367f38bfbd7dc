// Anonymous memory that a worker process can map. Pages cost nothing until they are touched.
#pragma once

#include <memory>

#include "reference/spec/dtype.h"

namespace kernvet {

class SharedMemory {
 public:
  explicit SharedMemory(Index bytes);
  SharedMemory(int descriptor, Index bytes);  // maps another process's, and owns the descriptor
  SharedMemory(const SharedMemory&) = delete;
  SharedMemory& operator=(const SharedMemory&) = delete;
  ~SharedMemory();

  // New memory, or an earlier case's with whatever that left in it. Fresh pages would take a tenth
  // of a run's time.
  static std::shared_ptr<SharedMemory> for_case(Index bytes);
  void allow_reuse() { reusable_ = true; }

  int descriptor() const { return descriptor_; }
  std::byte* data() const { return data_; }
  Index bytes() const { return bytes_; }          // all that a worker maps
  void populate(Index first, Index bytes) const;  // ahead of writing all of them
  void map_ahead() const;                         // in a worker, to spare it a fault for each page

 private:
  int descriptor_;
  Index bytes_, capacity_;
  Index used_before_ = 0;  // the most bytes that an earlier case had
  bool reusable_ = false;
  std::byte* data_ = nullptr;
};

}  // namespace kernvet
