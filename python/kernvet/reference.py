"""The float64 reference. Further inputs and options go by keyword, and `d_out` adds the gradients.

Each op has a function of its name. It takes NumPy arrays or torch tensors, and returns a dict of
float64 arrays by name.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from kernvet import _core
from kernvet._arrays import all_to_bits, split_arguments
from kernvet._schema import function_for

Results = dict[str, NDArray[np.float64]]


def _exact(op: str, /, **arguments: Any) -> Results:
    tensors, options = split_arguments(op, **arguments)
    results = _core.reference(op, all_to_bits(tensors), options)
    return {name: bits.view(np.float64) for name, (bits, _) in results.items()}


globals().update({op: function_for(op, __name__, _exact) for op in _core.op_names()})

if TYPE_CHECKING:

    def __getattr__(op: str) -> Callable[..., Results]: ...
