"""What the op registry says of an op's tensors, and the functions that follow from that."""

from collections.abc import Callable
from functools import cache
from inspect import Parameter, Signature
from typing import Any, NamedTuple, TypeVar

from kernvet import _core

Result = TypeVar("Result")


class Schema(NamedTuple):
    gradients: dict[str, str]  # by the tensor that each is the gradient of
    optional: list[str]
    upstream: list[str]
    saved: list[str]  # the outputs that backward reads
    positional: int  # how many of the first inputs may be given by position
    usual_names: list[tuple[str, list[str]]]  # a parameter's name, and what it can carry
    guessed_first: bool


@cache
def schema_of(op: str) -> Schema:
    return Schema(*_core.schema(op))


def function_for(op: str, module: str, run: Callable[..., Result]) -> Callable[..., Result]:
    """`run(op, **arguments)` as a function that takes the op's first inputs by position too."""
    schema = schema_of(op)
    inputs = [
        Parameter(
            name,
            Parameter.POSITIONAL_OR_KEYWORD,
            default=None if name in schema.optional else Parameter.empty,
        )
        for name in _core.describe(op)[0][: schema.positional]
    ]
    signature = Signature([*inputs, Parameter("more", Parameter.VAR_KEYWORD)])

    def function(*arguments: Any, **named: Any) -> Result:
        bound = signature.bind(*arguments, **named).arguments
        more = bound.pop("more", {})
        return run(op, **bound, **more)

    function.__name__ = function.__qualname__ = op
    function.__module__ = module
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function
