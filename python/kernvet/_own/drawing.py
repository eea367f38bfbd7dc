"""Draws a case's inputs and upstream gradients, from the fields of its descriptor."""

import dataclasses
import functools
from collections.abc import Mapping

import torch
from torch import Tensor

from kernvet import _core
from kernvet._arrays import LIBRARY_NAMES
from kernvet._own.description import Description
from kernvet._own.load.program import Invalid, Options, Sizes, Unfit
from kernvet._own.load.tracebacks import is_raised_by_user
from kernvet._own.load.values import Values
from kernvet._own.runs import Call
from kernvet._own.tape.steps import Output, Tape
from kernvet._own.tape.wide import Refused
from kernvet._own.thresholds import aimed_at, thresholds_of

_MASKS = 4  # that are tried, until the reference stays finite


def _attempt(
    about: Description, fields: Mapping[str, str], sizes: Sizes, options: Options, values: Values
) -> tuple[Call, Tape | None]:
    call = about.call(about.program.draw(sizes, options, values), options, {})
    rows = about.rows_of(call) if fields["sample"] == "true" else None
    few = rows.spread(call, values.seed) if rows and fields["sparse_upstream"] == "true" else []

    def draw_upstream(name: str, output: Output) -> Tensor | None:
        if name not in about.differentiable:
            return None
        shape = rows.whole_shape(name, output, call) if rows else output.value.shape
        draw = functools.partial(values.upstream, "d_" + name, dtype=output.dtype)
        whole = rows.filled_in(name, shape, few, draw) if rows and few else draw(shape)
        call.upstreams["d_" + name] = whole
        return rows.part("d_" + name, whole, rows.FIRST) if rows else whole

    recorded = rows.of(call, rows.FIRST) if rows else call
    tape = recorded.record_with(draw_upstream if fields["backward"] == "true" else None)
    if tape.unfit:
        raise Unfit(tape.unfit)
    # A norm has no derivative at a zero row, so such edges are judged in the forward cases alone.
    if tape.divides_by_zero and values.family in about.edges.families:
        raise Unfit("a step of the reference has no derivative on these edge values")
    return call, None if rows else about.checked(tape)


def drawn(
    about: Description, fields: Mapping[str, str], options: Options
) -> tuple[Call, Tape | None]:
    """Returns the case, and its tape unless only a sample of it will be recorded. Raises Unfit if
    no kernel could be judged on it."""
    program = about.program
    if fields["backward"] == "true" and not about.leaves:
        raise _core.Unsupported(f"the reference {program.name} has no gradient")
    sizes = {name: int(fields[name]) for name in program.sizes}
    values = Values(
        int(fields["data"]),
        fields["values"],
        getattr(torch, LIBRARY_NAMES[fields["dtype"]]),
        only=about.edges.inputs.get(fields["values_in"], ""),
        base=about.edges.base,
        varies_weights=fields.get("varied_weights") == "true",
    )

    def thresholds_with(tried: Values) -> dict[float, float]:
        own = dict(options)
        return thresholds_of(program, program.draw(sizes, own, tried), own)

    try:
        if values.family == "threshold":
            values = aimed_at(int(fields["values_at"]), values, thresholds_with)
        for attempt in range(1, _MASKS if values.family == "masked" else 0):
            try:
                return _attempt(about, fields, sizes, options, values)
            except Unfit:
                values = dataclasses.replace(values, attempt=attempt)
        return _attempt(about, fields, sizes, options, values)
    except (Invalid, Unfit, Refused, _core.Unsupported):
        raise
    except Exception as error:
        is_varied = values.family in about.edges.families and is_raised_by_user(error)
        if not is_varied and not program.excuses(sizes, options, values.family):
            raise
        raise Unfit(f"the reference raises {type(error).__name__} on varied inputs") from error
