"""The inputs and outputs of a hollow case, which has sizes too large to fill or to compute."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from kernvet import _core
from kernvet._arrays import LIBRARY_NAMES, dtype_name
from kernvet._own.description import Description
from kernvet._own.load.program import Options, Tensors
from kernvet._own.load.values import Values

_MOST_FILLED = 1 << 22  # elements, as in properties/op/values.h


class _Hollow(Values):
    """Leaves large tensors of floats on the meta device. They become zeros."""

    def floats(self, name: str, shape: Sequence[int], dtype: Any = None) -> torch.Tensor:
        shaped = torch.empty(tuple(shape), dtype=dtype or self.dtype, device="meta")
        return shaped if shaped.numel() > _MOST_FILLED else super().floats(name, shape, dtype)

    def between(self, name: str, shape: Sequence[int], *range_and_type: Any) -> torch.Tensor:
        if torch.Size(shape).numel() > _MOST_FILLED:
            raise _core.Unsupported(f"{name} has a range, and is too large to fill")
        return super().between(name, shape, *range_and_type)


def _listed(tensors: Tensors) -> list[dict[str, Any]]:
    return [{"name": n, "dtype": dtype_name(x.dtype), "shape": x.shape} for n, x in tensors.items()]


def hollow_case(
    about: Description,
    fields: Mapping[str, str],
    options: Options,
    named: Callable[[Any], Tensors],
) -> tuple[dict[str, Any], Tensors]:
    """Returns the shapes of the unfilled inputs and of the outputs, and the inputs that are filled.
    `named` names what the reference returns."""
    program = about.program
    if not program.may_be_hollow:
        raise _core.Unsupported("its inputs cannot be made without their values")
    sizes = {name: int(fields[name]) for name in program.sizes}
    dtype = getattr(torch, LIBRARY_NAMES[fields["dtype"]])
    inputs = program.draw(sizes, options, _Hollow(int(fields["data"]), "bulk", dtype))
    shapes = {name: each.to("meta") for name, each in inputs.items()}
    try:
        with torch.device("meta"):
            outputs = named(program.call_for(shapes, options)(shapes))
    except Exception as error:
        raise _core.Unsupported("the reference does not give its shapes without values") from error
    outputs |= {f"{name}_out": shapes[name] for name in about.written}
    if fields["backward"] == "true":
        inputs |= {"d_" + name: outputs[name] for name in about.differentiable}
        outputs |= {"d_" + name: shapes[name] for name in about.leaves}
    unfilled = {name: each for name, each in inputs.items() if each.is_meta}
    answer = {"options": {}, "unfilled": _listed(unfilled), "outputs": _listed(outputs)}
    return answer, {name: each for name, each in inputs.items() if name not in unfilled}
