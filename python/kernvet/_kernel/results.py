"""From what a kernel returns to the case's output tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernvet import _core
from kernvet._arrays import is_torch, require_in_storage

_BYTES = ("uint8", "float4_e2m1fn_x2")


def by_name(
    returned: Any, known: Sequence[str], declared: Sequence[str | None], buffers: Mapping[str, Any]
) -> dict[str, Any]:
    """Names what the kernel returned. `known` are the op's outputs, `declared` is the setting
    `outputs`, and `buffers` are the output tensors that the kernel was given to write into."""
    is_tuple = isinstance(returned, tuple | list)
    items = list(returned) if is_tuple else [returned]
    if isinstance(returned, Mapping):
        named = dict(returned)
    elif buffers and all(
        not hasattr(item, "shape") or any(item is each for each in buffers.values())
        for item in items
    ):
        named = {}
    elif declared:
        if len(items) > len(declared):
            raise TypeError(
                f"it returned {len(items)} values, but outputs names {len(declared)}; "
                "put None there for a value that is not to be judged"
            )
        named = {name: item for name, item in zip(declared, items, strict=False) if name}
    elif is_tuple or returned is None:
        first = ["codes", "scale"] if "codes" in known else ["out"]
        example = list(dict.fromkeys([*first, *known]))[: len(items)]
        remedy = (
            f"name its values in order, as in outputs={example}"
            if is_tuple
            else "for a kernel that works in place, pass overwrites=[...]"
        )
        raise TypeError(
            f"it returned {type(returned).__name__}; return `out`, or a dict of outputs by name, "
            f"or {remedy}"
        )
    else:
        named = {"out": returned}
    if unknown := [name for name in named if name not in known]:
        raise TypeError(f"it returned {unknown}, but the outputs are: {', '.join(known)}")
    return {**buffers, **{name: value for name, value in named.items() if value is not None}}


def in_place(
    overwritten: Sequence[str], inputs: Mapping[str, Any], shared: Mapping[str, Any]
) -> dict[str, Any] | None:
    """If a kernel returns nothing, `out` is the first overwritten input that has out's shape."""
    shape = getattr(shared.get("out"), "shape", None)
    fitting = (name for name in overwritten if name in inputs and inputs[name].shape == shape)
    return next(({"out": inputs[name]} for name in fitting), None)


def gradients(
    results: Mapping[str, Any],
    upstream: Mapping[str, Any],
    leaves: Mapping[str, Any],
    has_frozen_inputs: bool,
) -> dict[str, Any]:
    """Runs autograd. `upstream` holds each output's upstream gradient under the output's name, and
    `leaves` holds each input under its gradient's name. With frozen inputs, an output may rightly
    depend on no leaf."""
    import torch

    if any(gradient.element_size() == 1 for gradient in upstream.values()):
        raise _core.Unsupported("autograd cannot carry the scale of an FP8 upstream gradient")
    followed = [name for name in upstream if getattr(results.get(name), "requires_grad", False)]
    for name, gradient in upstream.items():
        if name not in results and followed:
            raise TypeError(f"it returned no `{name}`; return that too, or pass outputs={followed}")
        if name not in followed and gradient.numel() > 0 and not has_frozen_inputs:
            remedy = (
                "the reference's has, so detach it there if none is meant"
                if followed
                else "for a forward-only kernel, pass backward=False"
            )
            raise TypeError(f"`{name}` has no gradient; {remedy}")
    if not followed:
        return {name: torch.zeros_like(leaf) for name, leaf in leaves.items() if has_frozen_inputs}
    found = torch.autograd.grad(
        [results[name] for name in followed],
        list(leaves.values()),
        [upstream[name] for name in followed],
        materialize_grads=True,
    )
    return dict(zip(leaves, found, strict=True))


def type_note(name: str, result: Any, target: Any) -> str | None:
    got, wanted = (str(each.dtype).removeprefix("torch.") for each in (result, target))
    if got == wanted or (name == "codes" and got in _BYTES):
        return None
    return f"{name} came back as {got} where the op gives {wanted}; it was converted, then judged"


def store(name: str, result: Any, target: Any) -> None:
    if result is target:
        return
    if not hasattr(result, "shape"):
        raise TypeError(f"{name} is of type {type(result).__name__}, expected a tensor")
    require_in_storage(name, result)
    # A scale of one element may have any shape, such as [] or [1, 1].
    if tuple(result.shape) != tuple(target.shape) and not (
        name.endswith("scale") and np.prod(result.shape) == np.prod(target.shape) == 1
    ):
        raise TypeError(f"{name} has shape {list(result.shape)}, expected {list(target.shape)}")
    given_type = str(result.dtype).removeprefix("torch.")
    if name == "codes" and given_type in _BYTES:
        result = result.view(target.dtype)
    if name == "scale" and given_type == "uint8" and "float" in str(target.dtype):
        raise TypeError(
            "scale is uint8; view it as float8_e8m0fnu or float8_e4m3fn, whichever it is"
        )
    if is_torch(target):
        import torch

        result = torch.as_tensor(result).detach().cpu().reshape(target.shape)
        target.copy_(result)
    else:
        target[...] = result = np.reshape(result, target.shape)
    # The conversion to an integer type would turn a wrong 2.9 into a right 2, so it must be exact.
    # A dropout mask is exempt, since it may come multiplied by 1 / (1 - p).
    wanted = str(target.dtype).removeprefix("torch.")
    if ("int" in wanted or wanted == "bool") and name not in ("keep_out", "codes"):
        given, kept = (x.double().numpy() if is_torch(x) else x for x in (result, target))
        if len(changed := given[given != kept]) > 0:
            raise TypeError(f"{name} holds {changed[0]:g}, which is no value of {wanted}")
