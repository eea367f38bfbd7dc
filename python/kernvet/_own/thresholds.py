"""Reads a function's thresholds off its tape, and scales the inputs until they reach one.

A threshold is a number other than 0 with which a tensor is compared, or to which it is clamped.
The tensor may be far down the function, so the scale is found by trying.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kernvet._own.load.program import Options, Program, Tensors
from kernvet._own.load.values import Values
from kernvet._own.runs import run
from kernvet._own.tape.steps import Step

_COMPARING = {"clamp", "clamp_min", "clamp_max", "maximum", "minimum", "fmax", "fmin"}
_COMPARING |= {"lt", "le", "gt", "ge"}
_WIDEST_POWER = 40  # of two, by which inputs are scaled


def thresholds_of(program: Program, inputs: Tensors, options: Options) -> dict[float, float]:
    """Each threshold, in order, with the median magnitude of the tensor that meets it."""
    found: dict[float, float] = {}

    def watch(step: Step, arguments: list[Any], _: Sequence[Any]) -> None:
        if step.name not in _COMPARING:
            return
        floats = [x for x in arguments if isinstance(x, Tensor) and x.dtype == torch.float64]
        tensor = max(floats, key=lambda x: x.ndim, default=None)
        if tensor is None or not tensor.any():
            return
        for each in arguments:
            is_number = isinstance(each, int | float) or getattr(each, "ndim", None) == 0
            if is_number and each is not tensor and 0 < abs(float(each)) < math.inf:
                found.setdefault(float(each), float(tensor[tensor != 0].abs().median()))

    run(program, inputs, options, watch=watch)
    return found


def aimed_at(
    number: int, values: Values, thresholds_with: Callable[[Values], dict[float, float]]
) -> Values:
    """Returns `values` with the scale at which the function reaches that one of its thresholds."""
    plain = dataclasses.replace(values, family=values.base)
    found = thresholds_with(plain)
    if not found:
        return plain
    threshold = list(found)[number % len(found)]
    first = thresholds_with(dataclasses.replace(values, threshold=math.inf))
    larger = thresholds_with(dataclasses.replace(values, threshold=math.inf, scale=2))
    size, grown = first.get(threshold, 1), larger.get(threshold, 1)
    # The tensor is taken to grow with a power of the inputs, as a product of two does with 2.
    degree = round(2 * math.log2(grown / size)) / 2 if 0 < grown / size < math.inf else 0
    power = math.log2(abs(threshold) / size) / degree if degree else math.log2(abs(threshold))
    power = round(max(-_WIDEST_POWER, min(_WIDEST_POWER, power)))
    return dataclasses.replace(values, scale=2.0**power, threshold=threshold)
