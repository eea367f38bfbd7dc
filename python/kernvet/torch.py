"""The optimized CPU kernels as differentiable torch functions. No tensor is copied.

Further inputs and options go by keyword. Each function returns `out`.
"""

from typing import Any

import torch
from torch import Tensor

from kernvet import _core
from kernvet._arrays import LIBRARY_NAMES, all_to_bits, split_arguments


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
    def forward(ctx: Any, op: str, options: str, names: list[str], *inputs: Tensor) -> Tensor:
        tensors = dict(zip(names, inputs, strict=True))
        ctx.op, ctx.options, ctx.inputs, ctx.saved = op, options, names, _core.LayerWorkspace()
        results = _run(op, tensors, options, ctx.saved)
        # Only attention reads `out` again; the others let it be changed in place.
        tensors |= {name: t for name, t in results.items() if name != "out" or op == "attention"}
        ctx.names = list(tensors)
        ctx.save_for_backward(*tensors.values())
        return results["out"]

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        needed = zip(ctx.inputs, ctx.needs_input_grad[3:], strict=True)
        wanted = ["d_" + name for name, is_needed in needed if is_needed]
        if missing := set(wanted) - set(_core.describe(ctx.op)[1]):
            raise _core.Unsupported(f"kernvet.torch.{ctx.op} has no {', '.join(sorted(missing))}")
        tensors = dict(zip(ctx.names, ctx.saved_tensors, strict=True), d_out=d_out)
        results = _run(ctx.op, tensors, ctx.options, ctx.saved, wanted)
        return None, None, None, *(results.get("d_" + name) for name in ctx.inputs)


def _apply(op: str, /, **arguments: Any) -> Tensor:
    tensors, options = split_arguments(op, **arguments)
    return _Kernel.apply(op, options, list(tensors), *tensors.values())


def attention(q: Tensor, k: Tensor, v: Tensor, **more: Any) -> Tensor:
    return _apply("attention", q=q, k=k, v=v, **more)


def rmsnorm(x: Tensor, gamma: Tensor, **more: Any) -> Tensor:
    return _apply("rmsnorm", x=x, gamma=gamma, **more)


def rope(
    x: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    **more: Any,
) -> Tensor:
    return _apply("rope", x=x, cos=cos, sin=sin, positions=positions, **more)


def swiglu(gate: Tensor, up: Tensor, **more: Any) -> Tensor:
    return _apply("swiglu", gate=gate, up=up, **more)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, **more: Any) -> Tensor:
    return _apply("linear", x=x, weight=weight, bias=bias, **more)


def quantize(x: Tensor, **more: Any) -> tuple[Tensor, Tensor]:
    """Returns the codes and the scale."""
    results = _run("quantize", *split_arguments("quantize", x=x, **more))
    return results["codes"], results["scale"]


def scaled_matmul(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, **more: Any) -> Tensor:
    return _apply("scaled_matmul", a=a, b=b, a_scale=a_scale, b_scale=b_scale, **more)


def layer(input: Tensor, **more: Any) -> Tensor:
    return _apply("layer", input=input, **more)
