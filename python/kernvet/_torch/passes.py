"""One pass of a CPU kernel on torch's tensors. What a kind of call needs is worked out once."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cache

import torch
from torch import Tensor

from kernvet import _core
from kernvet._arrays import LIBRARY_NAMES, dtype_name, require_in_storage
from kernvet._schema import schema_of
from kernvet._torch.memory import allocator

MOST_KEPT = 1024


class Plan:
    """A validated call and its allocators, for inputs of given types, shapes and strides."""

    def __init__(
        self,
        op: str,
        tensors: Mapping[str, Tensor],
        options: str,
        wanted: Sequence[str],
        backward: bool,
    ) -> None:
        inputs = [
            (name, t.data_ptr(), dtype_name(t.dtype), t.shape, t.stride())
            for name, t in tensors.items()
        ]
        self.call = _core.CpuCall(op, inputs, options, wanted, backward)
        self.names = [name for name, _, _ in self.call.outputs]
        self.allocators = [
            allocator(shape, getattr(torch, LIBRARY_NAMES[dtype]))
            for _, dtype, shape in self.call.outputs
        ]


_plans: dict[Hashable, Plan] = {}


def _readable(op: str, name: str, tensor: object) -> Tensor:
    if not isinstance(tensor, Tensor) or not tensor.is_cpu:
        raise _core.Unsupported(f"kernvet.torch.{op} takes CPU tensors, and {name} is not one")
    require_in_storage(f"kernvet.torch.{op}: {name}", tensor)
    return tensor.float() if "e8m0" in str(tensor.dtype) else tensor.resolve_neg()


def run_pass(
    op: str,
    given: Mapping[str, Tensor],
    options: str,
    wanted: tuple[str, ...],
    backward: bool = False,
    saved: _core.LayerWorkspace | None = None,
) -> dict[str, Tensor]:
    """Returns the `wanted` outputs in that order, without those that these inputs do not give."""
    tensors = {name: _readable(op, name, tensor) for name, tensor in given.items()}
    layouts = [(name, t.dtype, t.shape, t.stride()) for name, t in tensors.items()]
    key = op, options, wanted, backward, *layouts
    plan = _plans.get(key)
    if plan is None:
        plan = Plan(op, tensors, options, wanted, backward)
        if len(_plans) >= MOST_KEPT:
            _plans.clear()
        if plan.call.is_reusable:
            _plans[key] = plan
    results = [allocate() for allocate in plan.allocators]
    addresses = [tensor.data_ptr() for tensor in (*tensors.values(), *results)]
    plan.call.run(addresses, torch.get_num_threads(), saved)
    return dict(zip(plan.names, results, strict=True))


@cache
def returned_by(op: str) -> tuple[str, ...]:
    if op == "quantize":
        return "codes", "scale", "global_scale"
    return "out", *(name for name in schema_of(op).upstream if name != "out")


@cache
def written_by(op: str) -> tuple[str, ...]:
    """The outputs that are returned, and then those that only backward reads."""
    return *returned_by(op), *(name for name in schema_of(op).saved if name not in returned_by(op))


def gradients_of(op: str, leaves: Sequence[str]) -> tuple[str, ...]:
    gradients = schema_of(op).gradients
    if missing := sorted(f"d_{name}" for name in leaves if name not in gradients):
        raise _core.Unsupported(f"kernvet.torch.{op} has no {', '.join(missing)}")
    return tuple(gradients[name] for name in leaves)
