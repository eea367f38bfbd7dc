"""What the op registry says of an op's tensors, and the functions that follow from that."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from inspect import Parameter, Signature
from typing import Any, NamedTuple, TypeVar

from kernvet import _core

Result = TypeVar("Result")


class Schema(NamedTuple):
    name: str
    inputs: list[str]  # including the upstream gradients
    outputs: list[str]  # including the gradients
    operands: list[str]  # the inputs that every kernel takes
    options: list[str]
    gradients: dict[str, str]  # such as {"x": "d_x"}
    upstream: dict[str, str]  # such as {"out": "d_out"}
    optional: Sequence[str] = ()
    saved: Sequence[str] = ()  # the outputs that backward reads
    positional: int = 0  # how many of the first inputs may be given by position
    usual_names: Sequence[tuple[str, list[str]]] = ()  # such as ("query", ["q"])
    guessed_first: bool = False  # it is preferred when the command line names no op
    on_request: Sequence[str] = ()  # the names that reach a kernel only if it asks for them
    # Only a user's own op has these: what its function returns, and the inputs that it changes.
    returned: Sequence[str] = ()
    overwritten: Sequence[str] = ()

    def named(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """Renames each result that has an input's name to the output NAME_out."""
        renamed = {name: f"{name}_out" for name in self.inputs if f"{name}_out" in self.returned}
        return {renamed.get(name, name): each for name, each in results.items()}


@cache
def schema_of(op: str) -> Schema:
    gradients, optional, upstream, saved, positional, usual, first, on_request = _core.schema(op)
    by_output = {name.removeprefix("d_"): name for name in upstream}
    in_python = positional, usual, first, on_request
    return Schema(op, *_core.describe(op), gradients, by_output, optional, saved, *in_python)


def signature_of(op: str) -> Signature:
    schema = schema_of(op)
    inputs = [
        Parameter(
            name,
            Parameter.POSITIONAL_OR_KEYWORD,
            default=None if name in schema.optional else Parameter.empty,
        )
        for name in schema.inputs[: schema.positional]
    ]
    return Signature([*inputs, Parameter("more", Parameter.VAR_KEYWORD)])


def function_for(op: str, module: str, run: Callable[..., Result]) -> Callable[..., Result]:
    """`run(op, **arguments)` as a function that takes the op's first inputs by position too."""
    signature = signature_of(op)

    def function(*arguments: Any, **named: Any) -> Result:
        bound = signature.bind(*arguments, **named).arguments
        more = bound.pop("more", {})
        return run(op, **bound, **more)

    function.__name__ = function.__qualname__ = op
    function.__module__ = module
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function
