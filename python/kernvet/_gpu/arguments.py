"""A Triton launch's arguments as the bytes of a kernel's parameters, and the memory they name."""

import ctypes
import functools
import gc
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from triton.backends.nvidia import driver as nvidia

from kernvet._gpu import stand_in
from kernvet_device import library
from kernvet_device.ledger import NOTE, Ledger

_INTEGER_BYTES = {f"{sign}{bits}": -(-bits // 8) for sign in "iu" for bits in (1, 8, 16, 32, 64)}
_REALS = {
    "fp16": torch.float16,
    "bf16": torch.bfloat16,
    "fp32": torch.float32,
    "f32": torch.float32,
    "fp64": torch.float64,
}
_TENSOR_MAP_BYTES = 128
_LEAST_ADDRESS, _MOST_ADDRESS = 1 << 22, 1 << 47
_POINTER_TYPES = (torch.int64, torch.uint64)
_MOST_POINTERS = 4096  # a longer tensor of int64 is not taken for a table of pointers


def _extent_of(tensor: Any) -> tuple[int, int]:
    """A kernel may reach all of a tensor's storage, as it may on a GPU."""
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.nbytes()


@functools.lru_cache
def _bytes_of_real(kind: str, in_hex: str) -> bytes:
    real = torch.tensor([float.fromhex(in_hex)], dtype=torch.float64).to(_REALS[kind])
    return bytes(real.view(torch.uint8).numpy())


class Arguments:
    def __init__(
        self, signature: Mapping[str, Any], values: Sequence[Any], maps: Sequence[Mapping[str, Any]]
    ) -> None:
        """`maps` describes each tensor descriptor, if Triton compiled them for TMA."""
        self._maps = iter(maps)
        self.packed: list[bytes] = []
        self._names: list[str] = []
        self._extents: list[int] = []
        self._scratch: list[Any] = []  # which must outlive the launch
        self._addresses: list[int] = []  # numbers that may point to other tensors
        for (name, kind), value in zip(signature.items(), values, strict=True):
            self._add(name, kind, value)

    def add_scratch(self, size: int) -> None:
        if size:
            self._scratch.append(torch.zeros(size, dtype=torch.int8))
            self._add_pointer("scratch", self._scratch[-1])
        else:
            self.packed.append(bytes(8))

    def _add(self, name: str, kind: Any, value: Any) -> None:
        if kind == "constexpr":
            return
        if isinstance(kind, tuple):
            for each_kind, each in zip(kind, value, strict=True):
                self._add(name, each_kind, each)
        elif kind[0] == "*":
            self._add_pointer(name, value)
        elif size := _INTEGER_BYTES.get(kind):
            self.packed.append((int(value) % 256**size).to_bytes(size, "little"))
            if size == 8:
                self._addresses.append(int(value))
        elif kind in _REALS:
            self.packed.append(_bytes_of_real(kind, float(value).hex()))
        elif layout := next(self._maps, None):
            self._add_tensor_map(name, value, layout)
        else:
            self._add_descriptor(name, value)

    def _add_each(self, name: str, kind: str, numbers: Sequence[Any]) -> None:
        self._add(name, (kind,) * len(numbers), numbers)

    def _add_descriptor(self, name: str, descriptor: Any) -> None:
        """Without TMA, a descriptor is its fields. Older versions of Triton lack the flags."""
        self._add_pointer(name, descriptor.base)
        self._add_each(name, "i64", [*descriptor.shape, *descriptor.strides])
        if hasattr(descriptor, "padding"):
            self._add(name, "i1", descriptor.padding == "nan")
        if hasattr(descriptor, "round_f32_to_tf32"):
            self._add(name, "i1", descriptor.round_f32_to_tf32)
        self._add_each(name, "i32", descriptor.shape)
        self._add_each(name, "i64", descriptor.strides)

    def _add_tensor_map(self, name: str, descriptor: Any, layout: Mapping[str, Any]) -> None:
        def innermost_first(kind: Any, numbers: Sequence[int]) -> Any:
            return (kind * len(descriptor.shape))(*reversed(numbers))

        self._add_pointer(name, descriptor.base)
        rounds = getattr(descriptor, "round_f32_to_tf32", False)
        strides = [layout["elem_size"] * stride for stride in descriptor.strides[:-1]]
        *outer, width = descriptor.shape
        sizes = [*outer, 2 * width if layout.get("fp4_padded") else width]
        encoded = ctypes.create_string_buffer(_TENSOR_MAP_BYTES)
        with Ledger() as ledger:
            stand_in.calls().cuTensorMapEncodeTiled(
                encoded,
                nvidia.TMA_TF32 if rounds else nvidia.TMA_DTYPE_DEVICE_TO_HOST[layout["elem_type"]],
                len(descriptor.shape),
                ctypes.c_void_p(descriptor.base.data_ptr()),
                innermost_first(ctypes.c_uint64, sizes),
                innermost_first(ctypes.c_uint64, strides),
                innermost_first(ctypes.c_uint32, layout["block_size"]),
                innermost_first(ctypes.c_uint32, [1] * len(descriptor.shape)),
                0,  # no interleaving
                layout["swizzle"],
                0,  # no promotion to L2
                getattr(descriptor, "padding", "") == "nan",
            )
        for objection in ledger.entries(NOTE):
            raise ValueError(objection.text)
        self.packed[-1] = encoded.raw
        self._add_each(name, "i32", descriptor.shape)
        self._add_each(name, "i64", descriptor.strides)

    def _add_pointer(self, name: str, value: Any) -> None:
        # What triton.reinterpret returns has its tensor as `base`.
        tensor = value if type(value) is torch.Tensor else getattr(value, "base", value)
        if not isinstance(tensor, torch.Tensor):
            address = value.data_ptr() if hasattr(value, "data_ptr") else value or 0
            return self._add(name, "u64", address)
        if not (tensor.is_cpu or (tensor.is_cuda and library.gpu_of_process())):
            raise ValueError(f"{name} is on {tensor.device}; this emulated GPU takes CPU tensors")
        self.packed.append(tensor.data_ptr().to_bytes(8, "little"))
        self._names.append(name)
        self._extents += _extent_of(tensor)
        if tensor.dtype in _POINTER_TYPES and tensor.numel() <= _MOST_POINTERS:
            self._addresses += tensor.flatten().tolist()

    def buffers(self) -> tuple[list[str], list[int]]:
        """The names of the buffers that the kernel may touch, and the address and size of each in
        turn. An integer may be a pointer, so any live tensor that one points into counts."""
        names, extents = self._names, self._extents
        addresses = [each for each in self._addresses if _LEAST_ADDRESS <= each < _MOST_ADDRESS]
        for each in gc.get_objects() if addresses else ():
            if type(each) in (torch.Tensor, torch.nn.Parameter) and _has_memory(each):
                first, size = _extent_of(each)
                if any(first <= address < first + size for address in addresses):
                    names.append("a tensor that an argument points to")
                    extents += (first, size)
        return names, extents


def _has_memory(tensor: Any) -> bool:
    return bool(tensor.is_cpu and torch._C._has_storage(tensor))
