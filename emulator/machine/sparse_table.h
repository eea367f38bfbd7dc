// A table of zeros that takes memory only where it is touched, since a tensor may span gigabytes.
#pragma once

#include <memory>

#include "support/integers.h"

namespace kernvet::cuda::ptx {

// `is_dense` says that most of it will be touched, so that it is best given huge pages.
std::shared_ptr<void> zeroed_memory(std::size_t bytes, bool is_dense);

template <class T>
class SparseTable {
 public:
  SparseTable() = default;
  explicit SparseTable(Index count, bool is_dense = false)
      : memory_(zeroed_memory(count * sizeof(T), is_dense)) {}

  T& operator[](Index place) const { return static_cast<T*>(memory_.get())[place]; }

 private:
  std::shared_ptr<void> memory_;
};

}  // namespace kernvet::cuda::ptx
