"""A tensor that reports the kernel's dtype, and holds its value in float64.

So `.float()`, `.to(x.dtype)` and `torch.finfo(x.dtype)` mean what they always do, no cast makes the
answer less exact, and each step knows the type that the function itself would round it to.
"""

from typing import Any

import torch
from torch import Tensor


class Refused(Exception):
    """The function does something that no reference may."""


class Wide(torch.Tensor):  # type: ignore[misc]
    exact: Tensor  # the value, in float64
    slot: int  # its number on the tape
    before_relu: "Wide | None" = None  # if relu made it, that relu's input
    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, op: Any, *_: Any, **__: Any) -> Any:
        raise Refused("it keeps a tensor from one call to the next, or uses it on another thread")

    def __repr__(self, **_: Any) -> str:
        with torch.utils._python_dispatch._disable_current_modes():
            return repr(self.exact)

    def tolist(self) -> Any:
        return self.item() if self.ndim == 0 else [each.tolist() for each in self]

    def numpy(self, **_: Any) -> Any:
        raise Refused("it leaves PyTorch for NumPy, where its roundings cannot be followed")

    def data_ptr(self) -> int:
        raise Refused("it hands a tensor to a kernel; a reference must be plain PyTorch")
