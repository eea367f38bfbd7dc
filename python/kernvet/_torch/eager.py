"""The ops in eager mode. A call that needs no gradient skips autograd, and uses a cached plan."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kernvet import _core
from kernvet._arrays import split_arguments
from kernvet._schema import function_for, schema_of
from kernvet._torch.passes import Plan, gradients_of, returned_by, run_pass, written_by


class _Kernel(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, op: str, options: str, names: list[str], *inputs: Tensor) -> Any:
        tensors = dict(zip(names, inputs, strict=True))
        ctx.op, ctx.options, ctx.inputs, ctx.saved = op, options, names, _core.LayerWorkspace()
        results = run_pass(op, tensors, options, written_by(op), saved=ctx.saved)
        # An output that backward does not read may be changed in place.
        tensors |= {name: t for name, t in results.items() if name in schema_of(op).saved}
        ctx.names = list(tensors)
        ctx.save_for_backward(*tensors.values())
        returned = [results[name] for name in returned_by(op) if name in results]
        return returned[0] if len(returned) == 1 else tuple(returned)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # in backward, that means create_graph=True
            raise _core.Unsupported(f"kernvet.torch.{ctx.op} has no second derivative")
        needed = zip(ctx.inputs, ctx.needs_input_grad[3:], strict=True)
        wanted = gradients_of(ctx.op, [name for name, is_needed in needed if is_needed])
        tensors = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        tensors |= zip((f"d_{name}" for name in returned_by(ctx.op)), upstream, strict=False)
        results = run_pass(ctx.op, tensors, ctx.options, wanted, True, ctx.saved)
        gradients = schema_of(ctx.op).gradients
        return None, None, None, *(results.get(gradients.get(name, "")) for name in ctx.inputs)


def _apply(op: str, /, **arguments: Any) -> Any:
    tensors, options = split_arguments(op, **arguments)
    if op == "quantize":
        return tuple(run_pass(op, tensors, options, returned_by(op)).values())
    return _Kernel.apply(op, options, list(tensors), *tensors.values())


def general_function(op: str) -> Callable[..., Any]:
    return function_for(op, __name__, _apply)


def kept_calls(op: str) -> _core.KeptCalls:
    split = function_for(op, __name__, split_arguments)

    def plan_for(arguments: tuple[Any, ...], named: dict[str, Any]) -> Plan | None:
        tensors, options = split(*arguments, **named)
        # KeptCalls passes the tensors' addresses in the order of the call, so the plan must too.
        given = dict(zip(schema_of(op).inputs, arguments, strict=False)) | named
        in_order = {name: value for name, value in given.items() if isinstance(value, Tensor)}
        if in_order.keys() != tensors.keys() or any(
            "e8m0" in str(t.dtype) for t in tensors.values()
        ):
            return None
        return Plan(op, in_order, options, returned_by(op), False)

    return _core.KeptCalls(torch, plan_for)
