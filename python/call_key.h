// What tells one kind of call from another: the names of its arguments, the types, shapes and
// strides of its tensors, and its options' values.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <string>
#include <vector>

namespace kernvet {

struct CallKey {
  std::string bytes;
  std::vector<std::uintptr_t> addresses;  // of the tensors, in the order of the call
};

class KeyReader {
 public:
  explicit KeyReader(nanobind::handle torch);

  // Nothing if the call needs more than a kernel: a gradient, a copy, a subclass's own code, or an
  // error about a view that reaches past its storage.
  std::optional<CallKey> read(const nanobind::tuple& arguments, const nanobind::dict& named) const;
  std::uintptr_t address_of(nanobind::handle tensor) const;

 private:
  bool add(nanobind::handle value, CallKey& key) const;
  bool add_tensor(nanobind::handle tensor, CallKey& key) const;
  bool fits_storage(nanobind::handle tensor, nanobind::handle shape,
                    nanobind::handle strides) const;

  nanobind::object tensor_, parameter_, dtype_type_, is_grad_enabled_;
  // The tensor class's own descriptors, which spare a lookup by name.
  nanobind::object requires_grad_, is_cpu_, dtype_, shape_, is_neg_, stride_, data_ptr_;
  nanobind::object storage_offset_, element_size_, untyped_storage_, storage_bytes_;
};

}  // namespace kernvet
