"""Adapts the kernel under test, so that it takes the inputs and options of an own op by name."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kernvet._kernel.backend import OwnKernel
from kernvet._kernel.parameters import Binding
from kernvet._own.load.program import Program
from kernvet._schema import Schema


def schema_in(description: Mapping[str, Any]) -> Schema:
    tensors = description["tensors"]

    def of(role: str) -> dict[str, str]:
        return {
            each.get("of", each["name"]): each["name"] for each in tensors if each["role"] == role
        }

    return Schema(
        name=description["name"],
        inputs=description["outline"]["inputs"],
        outputs=description["outline"]["outputs"],
        operands=list(of("input")),
        options=[each["name"] for each in description["options"]],
        gradients=of("gradient"),
        upstream=of("upstream"),
        returned=description["returned"],
        overwritten=description["overwritten"],
    )


def _with_signature(function: Callable[..., Any], names: Sequence[str]) -> Callable[..., Any]:
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return function


def _by_position(kernel: Any, ours: list[str], schema: Schema) -> Callable[..., Any] | None:
    """Wraps a kernel so that it gets `ours`, the reference's arguments, by position. Returns None
    if their number does not fit, or if the kernel has one of those names in another place."""
    try:
        parameters = list(inspect.signature(getattr(kernel, "forward", kernel)).parameters.values())
    except ValueError:
        parameters = [inspect.Parameter("all", inspect.Parameter.VAR_POSITIONAL)]
    places = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    if any(each.kind is each.VAR_POSITIONAL for each in parameters):
        passed = ours
    else:
        # A definition's kernel may take its outputs last, to write into.
        required = sum(each.default is each.empty for each in places)
        passed = [*ours, *schema.returned] if required == len(ours) + len(schema.returned) else ours
        last_tensor = max(place for place, name in enumerate(ours) if name in schema.operands)
        passed = passed[: max(required, last_tensor + 1)]
        if len(passed) > len(places) or required > len(passed):
            return None
    if any(each.name in ours and each.name != n for each, n in zip(places, passed, strict=False)):
        return None
    named = [each.name for each in parameters if each.name in ours and each.name not in passed]
    return _with_signature(
        lambda **given: kernel(*(given[n] for n in passed), **{n: given[n] for n in named}),
        [*passed, *named],
    )


def _function_for(kernel: Any, program: Program, schema: Schema) -> Callable[..., Any]:
    """Gives the kernel the op's parameter names. One that cannot take them is returned as it is,
    and is refused later with the reason."""
    if (adapted := program.kernel_from(kernel, schema.operands)) is not None:
        return _with_signature(adapted, [*schema.operands, *schema.options])
    try:
        parameters = inspect.signature(kernel).parameters
        is_named = all(each.kind is not each.POSITIONAL_ONLY for each in parameters.values())
        is_wrapped = any(each.kind is each.VAR_POSITIONAL for each in parameters.values())
        if is_named and not is_wrapped and Binding(schema, parameters).misfit("") is None:
            return kernel  # type: ignore[no-any-return]
    except ValueError:  # it has no signature
        pass
    others = [name for name in schema.operands if name not in program.positional]
    return _by_position(kernel, [*program.positional, *others], schema) or kernel


def own_kernel(kernel: Any, program: Program, description: Mapping[str, Any]) -> OwnKernel:
    schema = schema_in(description)
    function = program.with_declared_types(_function_for(kernel, program, schema))
    return OwnKernel(schema, function, program.keeps_to_default_stream)
