"""The ops outside a trace. A call that needs no gradient goes straight to its kept plan."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor, get_num_threads, is_grad_enabled
from torch.autograd import forward_ad
from torch.nn import Parameter

from kernvet import _core
from kernvet._arrays import split_arguments
from kernvet._schema import function_for, schema_of
from kernvet._torch.passes import Plan, gradients_of, keep, returned_by, run_pass, written_by

# Values that cannot change, and so can stand in a key.
PLAIN = frozenset({bool, int, float, str, type(None), torch.dtype})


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
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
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


def eager_function(op: str) -> Callable[[tuple[Any, ...], dict[str, Any]], Any]:
    """Takes the positional and the named arguments."""
    in_general = function_for(op, __name__, _apply)
    split = function_for(op, __name__, split_arguments)
    inputs = schema_of(op).inputs
    plans: dict[Hashable, Plan] = {}

    def plan_for(arguments: tuple[Any, ...], named: dict[str, Any]) -> Plan | None:
        tensors, options = split(*arguments, **named)
        # In the order of the call, which is that of its addresses.
        given = dict(zip(inputs, arguments, strict=False)) | named
        in_order = {name: value for name, value in given.items() if isinstance(value, Tensor)}
        if in_order.keys() != tensors.keys() or any("e8m0" in str(t.dtype) for t in tensors.values()):
            return None
        return Plan(op, in_order, options, returned_by(op), False)

    def call(arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        key: list[Hashable] = [*named]
        addresses = []
        for value in (*arguments, *named.values()):
            kind = type(value)
            if kind is Tensor or kind is Parameter:
                if (value.requires_grad and is_grad_enabled()) or not value.is_cpu or value.is_neg():
                    return in_general(*arguments, **named)
                key += value.dtype, value.shape, value.stride()
                addresses.append(value.data_ptr())
            elif kind in PLAIN:
                key += kind, value
            elif (kind is tuple or kind is list) and PLAIN.issuperset(map(type, value)):
                key += list, repr(value)
            else:
                return in_general(*arguments, **named)
        plan = plans.get(tuple(key))
        if plan is None and (plan := plan_for(arguments, named)):
            keep(plans, tuple(key), plan)
        # A tangent must be refused, not dropped.
        if plan is None or forward_ad._current_level >= 0:
            return in_general(*arguments, **named)
        results = []
        for allocate in plan.allocators:
            results.append(result := allocate())
            addresses.append(result.data_ptr())
        plan.run(addresses, get_num_threads(), None)
        return result if len(results) == 1 else tuple(results)

    return call
