"""A definition's FP4 tensors.

PyTorch can do little with its FP4 type but view it, so a case holds such a tensor as uint8, with
two codes in each byte. Only the reference and the kernel see the FP4 type.
"""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch

FP4_NAMES = ("float4_e2m1", "float4_e2m1fn_x2")  # both benchmarks take these for one type
FP4 = getattr(torch, "float4_e2m1fn_x2", None)  # since PyTorch 2.8


def as_bytes(value: Any) -> Any:
    """Views each FP4 tensor as uint8, also in a tuple or a dict."""
    if isinstance(value, Mapping):
        return {name: as_bytes(each) for name, each in value.items()}
    if isinstance(value, tuple | list):
        return [as_bytes(each) for each in value]
    return value.view(torch.uint8) if torch.is_tensor(value) and value.dtype == FP4 else value


def as_fp4(tensors: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: each.view(FP4) if name in names else each for name, each in tensors.items()}


def taking_fp4(kernel: Callable[..., Any], names: Collection[str]) -> Callable[..., Any]:
    """Wraps a kernel that takes its arguments by name, and wants FP4 in those of `names`."""
    return functools.wraps(kernel)(lambda **given: as_bytes(kernel(**as_fp4(given, names))))
