#include "python/call_key.h"

namespace kernvet {
namespace {

namespace nb = nanobind;

template <class Word>
void append(Word word, CallKey& key) {
  key.bytes.append(reinterpret_cast<const char*>(&word), sizeof(Word));
}

void append_sizes(nb::handle sizes, CallKey& key) {
  append(nb::borrow<nb::tuple>(sizes).size(), key);
  for (const nb::handle size : nb::borrow<nb::tuple>(sizes))
    append(nb::cast<std::int64_t>(size), key);
}

nb::object get(nb::handle descriptor, nb::handle tensor) {
  const auto getter =
      reinterpret_cast<descrgetfunc>(PyType_GetSlot(Py_TYPE(descriptor.ptr()), Py_tp_descr_get));
  PyObject* value = getter(descriptor.ptr(), tensor.ptr(), nullptr);
  if (value == nullptr) throw nb::python_error();
  return nb::steal(value);
}

}  // namespace

KeyReader::KeyReader(nb::handle torch)
    : tensor_(torch.attr("Tensor")),
      parameter_(torch.attr("nn").attr("Parameter")),
      dtype_type_(torch.attr("dtype")),
      is_grad_enabled_(torch.attr("is_grad_enabled")),
      requires_grad_(tensor_.attr("requires_grad")),
      is_cpu_(tensor_.attr("is_cpu")),
      dtype_(tensor_.attr("dtype")),
      shape_(tensor_.attr("shape")),
      is_neg_(tensor_.attr("is_neg")),
      stride_(tensor_.attr("stride")),
      data_ptr_(tensor_.attr("data_ptr")),
      storage_offset_(tensor_.attr("storage_offset")),
      element_size_(tensor_.attr("element_size")),
      untyped_storage_(tensor_.attr("untyped_storage")),
      storage_bytes_(torch.attr("UntypedStorage").attr("nbytes")) {}

std::optional<CallKey> KeyReader::read(const nb::tuple& arguments, const nb::dict& named) const {
  CallKey key;
  key.bytes.reserve(512);
  key.addresses.reserve(16);
  append(arguments.size(), key);
  for (const nb::handle value : arguments) {
    if (!add(value, key)) return std::nullopt;
  }
  for (const auto& [name, value] : named) {
    if (!add(name, key) || !add(value, key)) return std::nullopt;
  }
  return key;
}

std::uintptr_t KeyReader::address_of(nb::handle tensor) const {
  return nb::cast<std::uintptr_t>(data_ptr_(tensor));
}

bool KeyReader::add(nb::handle value, CallKey& key) const {
  PyObject* const object = value.ptr();
  const nb::handle type = value.type();
  append(type.ptr(), key);
  if (type.is(tensor_) || type.is(parameter_)) return add_tensor(value, key);
  std::int64_t integer = 0;
  if (value.is_none() || PyBool_Check(object) || type.is(dtype_type_)) {
    append(object, key);  // there is one of each
  } else if (PyFloat_CheckExact(object)) {
    append(PyFloat_AsDouble(object), key);
  } else if (PyLong_CheckExact(object) && nb::try_cast(value, integer)) {
    append(integer, key);
  } else if (PyUnicode_CheckExact(object)) {
    Py_ssize_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(object, &size);
    if (text == nullptr) throw nb::python_error();
    append(size, key);
    key.bytes.append(text, size);
  } else if (PyTuple_CheckExact(object) || PyList_CheckExact(object)) {
    append(nb::len(value), key);
    for (const nb::handle each : value) {
      if (!PyLong_CheckExact(each.ptr()) || !add(each, key)) return false;
    }
  } else {
    return false;
  }
  return true;
}

bool KeyReader::add_tensor(nb::handle tensor, CallKey& key) const {
  if (get(requires_grad_, tensor).is(Py_True) && is_grad_enabled_().is(Py_True)) return false;
  if (!get(is_cpu_, tensor).is(Py_True) || is_neg_(tensor).is(Py_True)) return false;
  append(get(dtype_, tensor).ptr(), key);
  const nb::object shape = get(shape_, tensor), strides = stride_(tensor);
  append_sizes(shape, key);
  append_sizes(strides, key);
  key.addresses.push_back(address_of(tensor));
  return fits_storage(tensor, shape, strides);
}

// A storage can shrink under its views, as FSDP's does, so this is asked on every call.
bool KeyReader::fits_storage(nb::handle tensor, nb::handle shape, nb::handle strides) const {
  const auto number = [](nb::handle value) { return nb::cast<std::int64_t>(value); };
  const auto sizes = nb::borrow<nb::tuple>(shape), steps = nb::borrow<nb::tuple>(strides);
  std::int64_t last = number(storage_offset_(tensor));
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    const std::int64_t size = number(sizes[axis]);
    if (size == 0) return true;
    last += (size - 1) * number(steps[axis]);
  }
  return last < number(storage_bytes_(untyped_storage_(tensor))) / number(element_size_(tensor));
}

}  // namespace kernvet
