"""The optimized CPU kernels as differentiable torch functions. No tensor is copied.

Each op has a function of its name, which returns `out`. Further inputs and options go by keyword.
With a `residual`, rmsnorm returns `out` and `residual_out`. quantize returns the codes and the
scale, and for NVFP4 the global scale. torch.compile and torch.export see torch.ops.kernvet.OP.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch._C import _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad

from kernvet import _core
from kernvet._schema import signature_of
from kernvet._torch.custom_ops import CustomOp
from kernvet._torch.eager import general_function, kept_calls


def _function(op: str) -> Callable[..., Any]:
    general, kept = general_function(op), kept_calls(op).run
    custom, is_compiling = CustomOp(op), torch.compiler.is_compiling
    untraced = torch._disable_dynamo(general)

    def function(*arguments: Any, **named: Any) -> Any:
        if is_compiling() or _len_torch_dispatch_stack() or _is_tracing():
            if custom.can_record(arguments, named):
                return custom.record(arguments, named)
            return untraced(*arguments, **named)
        # A cached plan would drop a forward-mode tangent in silence, where `general` refuses it.
        result = kept(arguments, named) if forward_ad._current_level < 0 else None
        return general(*arguments, **named) if result is None else result

    function.__name__ = function.__qualname__ = op
    function.__signature__ = signature_of(op)  # type: ignore[attr-defined]
    return function


globals().update({op: _function(op) for op in _core.op_names()})

if TYPE_CHECKING:

    def __getattr__(op: str) -> Callable[..., Any]: ...
