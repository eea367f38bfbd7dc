"""The Triton kernels that torch.compile writes, with sizes left dynamic."""

from typing import Any

import torch
from torch.nn import functional

from field.table import Function, Table
from kernvet import Input

TABLE = Table(globals())


def _compiles(name: str, reference: Function, **inputs: Any) -> None:
    # Each new stride or type, and each size of 1, would be compiled again.
    sizes = {size: range(2, 2**20) for size in "TE"}
    settings = {"strides": False, "dtypes": ["bf16"], "sizes": sizes}
    kernel = torch.compile(reference, dynamic=True)
    TABLE.add(f"inductor_{name}", reference, kernel, settings, **inputs)


_compiles("softmax", lambda x: x.softmax(-1), x="T E")
_compiles("cumsum", lambda x: x.cumsum(-1), x="T E")
_compiles("variance", lambda x: x.var(0), x="T E")
_compiles(
    "layer_norm",
    lambda x, weight: functional.layer_norm(x, weight.shape, weight),
    x="T E",
    weight="E",
)
_compiles(
    "cross_entropy",
    lambda x, target: functional.cross_entropy(x, target),
    x="T E",
    target=Input("T", below="E"),
)
