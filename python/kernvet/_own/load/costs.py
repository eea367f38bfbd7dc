"""Estimates the reference's time and memory at any sizes.

The function runs on a small case, and again with each size doubled. A step whose work grows 2 or 4
times is taken to be linear or quadratic in that size.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch

from kernvet._own.load.program import Cost, Program, Sizes
from kernvet._own.load.tracebacks import is_users
from kernvet._own.tape import aten as ops
from kernvet._own.tape.steps import Step

# These include the reruns that a passing case takes. The C++ side counts 100 ns for each element of
# an input, and an element of a step's result counts as 0.4 of that.
NANOSECONDS_PER_ELEMENT = 100
OF_A_STEPS_ELEMENT = 0.4
NANOSECONDS_PER_STEP = 250_000
_NANOSECONDS_PER_TERM = 1.5
# In float64, PyTorch copies out each window of a convolution, and loops over its groups.
_NANOSECONDS_PER_COPY, _NANOSECONDS_PER_GROUP = 30, 200_000
_WITH_BACKWARD = 3


def nanoseconds_of_product(
    name: str, arguments: Sequence[Any], result: torch.Tensor
) -> list[float]:
    """The time of a matrix product or a convolution, in parts that grow at different rates. The
    list is empty for any other op."""
    if name not in ops.MATRIX_PRODUCTS and name != "convolution":
        return []
    terms = result.numel() * ops.terms_of_product(name, arguments)
    if name != "convolution":
        return [_NANOSECONDS_PER_TERM * terms]
    groups = arguments[8]
    copies = terms * groups / max(result.shape[1], 1)
    return [
        _NANOSECONDS_PER_TERM * terms,
        _NANOSECONDS_PER_COPY * copies,
        _NANOSECONDS_PER_GROUP * groups,
    ]


class Tally:
    """Adds up the work of one forward pass, apart for each place in the user's code, so that the
    same place can be compared between runs at two sizes."""

    def __init__(self) -> None:
        # Each key starts with the unit, "elements" or "nanoseconds", and ends with the place.
        self.totals: dict[tuple[Any, ...], float] = defaultdict(float)

    def add_inputs(self, inputs: dict[str, torch.Tensor]) -> None:
        for name, each in inputs.items():
            self.totals["elements", name] += each.numel()

    def __call__(self, step: Step, arguments: list[Any], results: Sequence[Any]) -> None:
        frame: Any = sys._getframe()
        while frame.f_back is not None and not is_users(frame.f_code.co_filename):
            frame = frame.f_back
        result = results[0] if results else None
        if not isinstance(result, torch.Tensor):
            return
        place = frame.f_code, frame.f_lasti, step.name, tuple(n == 1 for n in result.shape)
        is_view = result._is_view() and step.kind is ops.Kind.EXACT
        self.totals["nanoseconds", "steps", place] += NANOSECONDS_PER_STEP / (4 if is_view else 1)
        if not is_view:
            self.totals["elements", place] += OF_A_STEPS_ELEMENT * result.numel()
        for part, each in enumerate(nanoseconds_of_product(step.name, arguments, result)):
            self.totals["nanoseconds", part, place] += each


def costs_of(program: Program, sizes: Sizes, tally_at: Callable[[Sizes], Tally]) -> list[Cost]:
    base = tally_at(sizes).totals
    powers: dict[Any, dict[str, int]] = {key: {} for key in base}
    for name, size in sizes.items():
        other = program.nearest(name, 2 * size)
        try:
            grown = tally_at(sizes | {name: other}).totals if other != size else None
        except Exception:  # the check will meet that error, and report it with its case
            grown = None
        for key, total in base.items():
            if grown is None:
                power = int(key[1] != "steps")
            else:
                growth = grown[key] / total if total > 0 and grown.get(key) else 1
                power = round(math.log(growth) / math.log(other / size))
            powers[key] |= {name: power} if power > 0 else {}
    merged: dict[tuple[tuple[str, int], ...], dict[str, float]] = {}
    for key, total in base.items():
        parts = merged.setdefault(tuple(powers[key].items()), {"elements": 0, "nanoseconds": 0})
        parts[key[0]] += total / _factor(powers[key], sizes)
    return [Cost(**parts, powers=dict(monomial)) for monomial, parts in merged.items()]


def _factor(powers: dict[str, int], sizes: Sizes) -> float:
    return math.prod(float(sizes[name]) ** power for name, power in powers.items())


def elements_at(costs: Sequence[Cost], sizes: Sizes, backward: bool) -> float:
    """About how many elements of the inputs and of the steps' results are in memory at once."""
    total = sum(cost.elements * _factor(cost.powers, sizes) for cost in costs)
    return total / OF_A_STEPS_ELEMENT * (_WITH_BACKWARD if backward else 1) / 2


def work_at(costs: Sequence[Cost], sizes: Sizes, backward: bool) -> float:
    """About the nanoseconds that a passing case takes."""
    return (_WITH_BACKWARD if backward else 1) * sum(
        (NANOSECONDS_PER_ELEMENT * cost.elements + cost.nanoseconds) * _factor(cost.powers, sizes)
        for cost in costs
    )
