"""Converts between arrays and the (bits, type name) pairs that _core takes, without copying."""

import ctypes
import json
import sys
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernvet import _core

Bits = tuple[Any, str]

# torch has one generator and one set of flags for all threads, so a call must have them to itself.
TORCH_STATE = threading.RLock()

# torch, NumPy and ml_dtypes agree on these names.
LIBRARY_NAMES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e4m3fnuz": "float8_e4m3fnuz",
    "e5m2fnuz": "float8_e5m2fnuz",
    "e2m1": "float4_e2m1fn_x2",  # only torch has it, and _core returns it as uint8
    "bool": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
OWN_NAMES = {theirs: ours for ours, theirs in LIBRARY_NAMES.items()}

# By DLPack's type code; the bit count completes the name.
DLPACK_NAMES = {
    0: "i{}",
    1: "u{}",
    2: "f{}",
    4: "bf{}",
    5: "complex{}",
    6: "bool",
    10: "e4m3",
    11: "e4m3fnuz",
    12: "e5m2",
    13: "e5m2fnuz",
}
# Where each kind of capsule keeps that code. The bit count is the next byte.
DLPACK_TYPE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _AsIntegers:
    """Exports a DLPack array's bits as integers, since NumPy imports neither bf16 nor FP8."""

    def __init__(self, array: Any) -> None:
        self.array = array
        self.dtype_name = ""

    def __dlpack__(self, **request: Any) -> Any:
        capsule = self.array.__dlpack__(**request)
        kind = _capsule_name(capsule)
        address = _capsule_pointer(capsule, kind) + DLPACK_TYPE_OFFSETS[kind]
        code, bits = fields = (ctypes.c_uint8 * 2).from_address(address)
        self.dtype_name = dtype_name(DLPACK_NAMES.get(code, f"DLPack code {code}").format(bits))
        fields[0] = 0
        return capsule


def is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def dtype_name(dtype: object) -> str:
    """Our name for a type that is given as "bf16", "bfloat16", torch.bfloat16 or the like."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if name not in LIBRARY_NAMES and name not in OWN_NAMES:
        raise ValueError(f"unknown dtype {dtype!r}; known: {', '.join(LIBRARY_NAMES)}")
    return OWN_NAMES.get(name, name)


def require_in_storage(name: str, value: Any) -> None:
    """Refuses a torch view whose storage has shrunk under it. Reading it could end the process."""
    if not is_torch(value) or value.numel() == 0:
        return
    try:
        held = value.untyped_storage().nbytes()
    except NotImplementedError:  # a sparse tensor, for example, has no storage
        return
    last = sum((size - 1) * step for size, step in zip(value.shape, value.stride(), strict=True))
    needed = (value.storage_offset() + last + 1) * value.element_size()
    if needed > held:
        raise ValueError(
            f"{name} reaches {needed} bytes into a storage that has only {held}; "
            "its memory was freed or resized"
        )


def to_bits(value: Any) -> Bits:
    if "e8m0" in str(getattr(value, "dtype", "")):  # _core takes every scale as f32
        value = value.float() if is_torch(value) else np.asarray(value, np.float32)
    if is_torch(value):
        integers = getattr(sys.modules["torch"], f"int{8 * value.element_size()}")
        return value.detach().resolve_neg().cpu().view(integers), dtype_name(value.dtype)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        exporter = _AsIntegers(value)
        try:
            return np.from_dlpack(exporter), exporter.dtype_name
        except (BufferError, RuntimeError) as error:
            raise ValueError(
                f"cannot read this {type(value).__name__} by DLPack ({error}); "
                "pass a copy in the CPU's memory"
            ) from error
    array = np.asarray(value)
    if not array.dtype.isnative or not array.flags.aligned:
        array = array.astype(array.dtype.newbyteorder("="))
    return array.view(f"i{array.itemsize}"), dtype_name(array.dtype.name)


def all_to_bits(tensors: Mapping[str, Any]) -> dict[str, Bits]:
    for name, value in tensors.items():
        require_in_storage(name, value)
    return {name: to_bits(value) for name, value in tensors.items() if value is not None}


def as_numpy(bits: Bits) -> Any:
    import ml_dtypes

    name = LIBRARY_NAMES[bits[1]]
    return bits[0].view(getattr(ml_dtypes, name, name))


def as_torch(bits: Bits) -> Any:
    import torch

    return torch.from_numpy(bits[0]).view(getattr(torch, LIBRARY_NAMES[bits[1]]))


def _plain(value: Any) -> Any:
    if isinstance(value, type | np.dtype) or type(value).__name__ == "dtype":
        return dtype_name(value)
    if not hasattr(value, "tolist"):
        raise ValueError(f"an option is {value!r}, expected a number, flag, word, list or dtype")
    require_in_storage("an option's tensor", value)
    return value.tolist()


def to_json(options: object) -> str:
    """Like json.dumps, but it also takes NumPy's and torch's scalars and dtypes."""
    return json.dumps(options, default=_plain)


def split_arguments(op: str, /, **arguments: Any) -> tuple[dict[str, Any], str]:
    """The op's input tensors, and everything else as its options. None means absent."""
    inputs = _core.describe(op)[0]
    given = {name: value for name, value in arguments.items() if value is not None}
    options = {name: value for name, value in given.items() if name not in inputs}
    return {name: value for name, value in given.items() if name in inputs}, to_json(options)
