"""What the op registry says of an op's tensors, and the functions that follow from that."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from inspect import Parameter, Signature
from typing import Any, NamedTuple, TypeVar

from kernvet import _core

Result = TypeVar("Result")


class Schema(NamedTuple):
    name: str
    inputs: list[str]  # the upstream gradients too
    outputs: list[str]  # the gradients too
    operands: list[str]  # the inputs that every kernel takes
    options: list[str]
    gradients: dict[str, str]  # by the input that each is the gradient of
    upstream: dict[str, str]  # by the output that each is the gradient of
    optional: Sequence[str] = ()
    saved: Sequence[str] = ()  # the outputs that backward reads
    positional: int = 0  # how many of the first inputs may be given by position
    usual_names: Sequence[tuple[str, list[str]]] = ()  # a parameter's name, and what it can carry
    guessed_first: bool = False
    # Of a user's own op: what its function returns, in order, and the inputs that it changes.
    returned: Sequence[str] = ()
    overwritten: Sequence[str] = ()
    added: Sequence[str] = ()  # what joined the op after its release

    def named(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """A result that has an input's name is the output NAME_out."""
        renamed = {name: f"{name}_out" for name in self.inputs if f"{name}_out" in self.returned}
        return {renamed.get(name, name): each for name, each in results.items()}


@cache
def schema_of(op: str) -> Schema:
    gradients, optional, upstream, saved, positional, usual, first, added = _core.schema(op)
    by_output = {name.removeprefix("d_"): name for name in upstream}
    schema = Schema(
        op, *_core.describe(op), gradients, by_output, optional, saved, positional, usual, first
    )
    return schema._replace(added=added)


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
