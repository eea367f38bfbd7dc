"""The float64 reference. Further inputs and options go by keyword, and `d_out` adds the gradients.

Each function takes NumPy arrays or torch tensors, and returns a dict of float64 arrays by name.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernvet import _core
from kernvet._arrays import all_to_bits, split_arguments

Results = dict[str, NDArray[np.float64]]


def _exact(op: str, /, **arguments: Any) -> Results:
    tensors, options = split_arguments(op, **arguments)
    results = _core.reference(op, all_to_bits(tensors), options)
    return {name: bits.view(np.float64) for name, (bits, _) in results.items()}


def attention(q: Any, k: Any, v: Any, **more: Any) -> Results:
    return _exact("attention", q=q, k=k, v=v, **more)


def rmsnorm(x: Any, gamma: Any, **more: Any) -> Results:
    return _exact("rmsnorm", x=x, gamma=gamma, **more)


def rope(x: Any, cos: Any = None, sin: Any = None, positions: Any = None, **more: Any) -> Results:
    return _exact("rope", x=x, cos=cos, sin=sin, positions=positions, **more)


def swiglu(gate: Any, up: Any, **more: Any) -> Results:
    return _exact("swiglu", gate=gate, up=up, **more)


def linear(x: Any, weight: Any, bias: Any = None, **more: Any) -> Results:
    return _exact("linear", x=x, weight=weight, bias=bias, **more)


def quantize(x: Any, **more: Any) -> Results:
    return _exact("quantize", x=x, **more)


def scaled_matmul(a: Any, b: Any, a_scale: Any, b_scale: Any, **more: Any) -> Results:
    return _exact("scaled_matmul", a=a, b=b, a_scale=a_scale, b_scale=b_scale, **more)


def layer(input: Any, **more: Any) -> Results:
    return _exact("layer", input=input, **more)
