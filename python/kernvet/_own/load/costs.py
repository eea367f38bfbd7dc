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

# Nanoseconds and bytes for each element of an input, of a step's result and of an output. They
# include the reruns that a passing case takes, and the copies that the kernel and the judge get.
OF_INPUT, OF_STEP, OF_OUTPUT = (40, 32), (30, 16), (80, 110)
NANOSECONDS_PER_STEP = 150_000
_NANOSECONDS_PER_CASE = 1e7
_NANOSECONDS_PER_TERM = 1.5
# In float64, PyTorch copies out each window of a convolution, and loops over its groups.
_NANOSECONDS_PER_COPY, _NANOSECONDS_PER_GROUP = 30, 200_000


def nanoseconds_of_product(
    name: str, arguments: Sequence[Any], result: torch.Tensor
) -> list[float]:
    """The time of a matrix product or a convolution, in parts that grow at different rates. The
    list is empty for any other op."""
    if name == "convolution_backward":  # it costs what the forward convolution does
        d_out, x, weight, _, *settings = arguments
        return nanoseconds_of_product("convolution", [x, weight, None, *settings], d_out)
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
    """Adds up the work of one run, apart for each place in the user's code, so that the same place
    can be compared between runs at two sizes."""

    def __init__(self) -> None:
        # Each key starts with the unit, "nanoseconds" or "bytes", and ends with the place.
        self.totals: dict[tuple[Any, ...], float] = defaultdict(float)

    def add(self, place: Any, elements: int, rates: tuple[int, int]) -> None:
        for unit, rate in zip(("nanoseconds", "bytes"), rates, strict=True):
            self.totals[unit, "elements", place] += rate * elements

    def __call__(self, step: Step, arguments: list[Any], results: Sequence[Any]) -> None:
        frame: Any = sys._getframe()
        while frame.f_back is not None and not is_users(frame.f_code.co_filename):
            frame = frame.f_back
        result = results[0] if results else None
        if not isinstance(result, torch.Tensor):
            return
        node = torch._C._current_autograd_node()  # in backward, no line of the user's is running
        ones = tuple(n == 1 for n in result.shape)
        place = frame.f_code, frame.f_lasti, node and node.name(), step.name, ones
        is_view = result._is_view() and step.kind is ops.Kind.EXACT
        self.totals["nanoseconds", "steps", place] += NANOSECONDS_PER_STEP / (3 if is_view else 1)
        if not is_view:  # a step that only moves values is cheap, and has no bound to keep
            self.add(place, result.numel(), (5, 2) if step.kind is ops.Kind.EXACT else OF_STEP)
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
        parts = merged.setdefault(tuple(powers[key].items()), {"nanoseconds": 0, "bytes": 0})
        parts[key[0]] += total / _factor(powers[key], sizes)
    loops = [each for key, each in powers.items() if key[1] == "steps" and each]
    terms = [
        Cost(**parts, powers=dict(monomial), is_loop=dict(monomial) in loops)
        for monomial, parts in merged.items()
    ]
    return [Cost(_NANOSECONDS_PER_CASE, 0, {}), *terms]


def _factor(powers: dict[str, int], sizes: Sizes) -> float:
    return math.prod(float(sizes[name]) ** power for name, power in powers.items())


def work_at(costs: Sequence[Cost], sizes: Sizes) -> float:
    """About the nanoseconds that a passing case takes."""
    return sum(cost.nanoseconds * _factor(cost.powers, sizes) for cost in costs)
