"""The optimized CPU kernels as differentiable torch functions. No tensor is copied.

Each op has a function of its name, which returns `out`. Further inputs and options go by keyword.
With a `residual`, rmsnorm returns `out` and `residual_out`.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from kernvet import _core
from kernvet._arrays import LIBRARY_NAMES, all_to_bits, split_arguments
from kernvet._schema import function_for, schema_of


def _run(
    op: str,
    tensors: dict[str, Tensor],
    options: str,
    saved: _core.LayerWorkspace | None = None,
    gradients: list[str] | None = None,
) -> dict[str, Tensor]:
    """Forward; or with `gradients`, backward for those alone."""
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor) or tensor.device.type != "cpu":
            raise _core.Unsupported(f"kernvet.torch.{op} takes CPU tensors, and {name} is not one")
    bits = all_to_bits(tensors)
    results = {
        name: torch.empty(shape, dtype=getattr(torch, LIBRARY_NAMES[dtype]))
        for name, (dtype, shape) in _core.plan(op, bits, options).items()
        if gradients is None or name in gradients
    }
    workspace = saved or _core.LayerWorkspace()
    backward = gradients is not None
    _core.run_cpu(
        op, bits | all_to_bits(results), options, backward, workspace, torch.get_num_threads()
    )
    return results


class _Kernel(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, op: str, options: str, names: list[str], *inputs: Tensor) -> Any:
        tensors = dict(zip(names, inputs, strict=True))
        ctx.op, ctx.options, ctx.inputs, ctx.saved = op, options, names, _core.LayerWorkspace()
        results = _run(op, tensors, options, ctx.saved)
        # An output that backward does not read may be changed in place.
        tensors |= {name: t for name, t in results.items() if name in schema_of(op).saved}
        ctx.names = list(tensors)
        ctx.save_for_backward(*tensors.values())
        ctx.returned = ["out", *(name for name in schema_of(op).upstream if name != "out")]
        returned = [results[name] for name in ctx.returned if name in results]
        return returned[0] if len(returned) == 1 else tuple(returned)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        needed = zip(ctx.inputs, ctx.needs_input_grad[3:], strict=True)
        gradients = schema_of(ctx.op).gradients
        leaves = [name for name, is_needed in needed if is_needed]
        if missing := sorted(f"d_{name}" for name in leaves if name not in gradients):
            raise _core.Unsupported(f"kernvet.torch.{ctx.op} has no {', '.join(missing)}")
        wanted = [gradients[name] for name in leaves]
        tensors = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        tensors |= {f"d_{name}": each for name, each in zip(ctx.returned, upstream, strict=False)}
        results = _run(ctx.op, tensors, ctx.options, ctx.saved, wanted)
        return None, None, None, *(results.get(gradients.get(name, "")) for name in ctx.inputs)


def _apply(op: str, /, **arguments: Any) -> Any:
    tensors, options = split_arguments(op, **arguments)
    return _Kernel.apply(op, options, list(tensors), *tensors.values())


globals().update({op: function_for(op, __name__, _apply) for op in _core.op_names()})


def quantize(x: Tensor, **more: Any) -> tuple[Tensor, ...]:
    """Returns the codes and the scale, and for NVFP4 the global scale, since there is no `out`."""
    results = _run("quantize", *split_arguments("quantize", x=x, **more))
    return tuple(results[name] for name in ("codes", "scale", "global_scale") if name in results)


if TYPE_CHECKING:

    def __getattr__(op: str) -> Callable[..., Any]: ...
