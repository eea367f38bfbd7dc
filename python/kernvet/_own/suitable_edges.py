"""Finds out which families of edge values a function can take, and in which of its inputs."""

import contextlib
from typing import Any

from kernvet._own.load import edges
from kernvet._own.load.program import Unfit
from kernvet._own.load.values import Values
from kernvet._own.probe import Probe
from kernvet._own.runs import run
from kernvet._own.tape.aten import PRODUCTS, ROW_SUMS
from kernvet._own.tape.steps import Step, Tape
from kernvet._own.thresholds import thresholds_of

_MOST_THRESHOLDS = 6


def _refuse_infinite_factors(step: Step, arguments: list[Any], _: Any) -> None:
    if step.name in PRODUCTS and not all(each.isfinite().all() for each in arguments[:2]):
        raise Unfit


def _is_summed_twice(name: str, tape: Tape) -> bool:
    """Whether an input passes through one sum and then another, as it does in a variance."""
    sums = {tape.inputs[name]: 0} if name in tape.inputs else {}
    for step in tape.steps:
        if before := [sums[slot] for slot in step.reads if slot in sums]:
            count = max(before) + (step.name in ROW_SUMS)
            sums |= {slot: count for slot in step.results if slot is not None}
    return max(sums.values(), default=0) >= 2


class SuitableEdges:
    def __init__(self, probe: Probe) -> None:
        self.probe = probe
        # The values under the edges. A function such as log needs positive ones.
        self.base = "normal" if probe.family == "task" else probe.family
        drawn = Values(1, probe.family, probe.dtype)
        probe.program.draw(probe.sizes, dict(probe.options), drawn)
        # The inputs that can get edge values, under their names in a descriptor.
        self.inputs = {name.replace(" ", "_"): name for name in (*drawn.free, *drawn.ranged)}
        found = [("threshold", f"values_at={i}") for i in range(self._count_thresholds())]
        for word, name in self.inputs.items():
            families = edges.OF_RANGES if name in drawn.ranged else edges.OF_FREE_INPUTS
            found += [(each, f"values_in={word}") for each in families if self._takes(each, name)]
        self.families = list(dict.fromkeys(family for family, _ in found))
        self.recipes = [f"values={family} {aim}" for family, aim in found]
        self.for_variances = [
            f"values=far_mean values_in={word}"
            for word, name in self.inputs.items()
            if name in drawn.free and _is_summed_twice(name, probe.tape)
        ]
        self.families += ["far_mean"] if self.for_variances else []

    def _tape_with(self, family: str, name: str, attempt: int) -> Tape | None:
        """Returns None if no kernel could be judged on such values."""
        probe, options = self.probe, dict(self.probe.options)
        values = Values(attempt, family, probe.dtype, name, self.base, attempt=attempt)
        with contextlib.suppress(Exception):  # a function may refuse them
            inputs = probe.program.draw(probe.sizes, options, values)
            tape = run(probe.program, inputs, options, watch=_refuse_infinite_factors)
            return None if tape.unfit else tape
        return None

    def _takes(self, family: str, name: str) -> bool:
        if family != "masked":
            return self.base == "normal" or self._tape_with(family, name, 1) is not None
        # A function with an exp may return -inf, as log_softmax does. It may also be finite under
        # only some masks, as a cross-entropy is.
        has_exp = any(step.name == "exp" for step in self.probe.tape.steps)
        tapes = (
            self._tape_with(family, name, attempt) for attempt in range(1, 5 if has_exp else 2)
        )
        return any(
            all(
                (x.value.isfinite() | (x.value.isneginf() & has_exp)).all()
                for x in tape.outputs.values()
            )
            for tape in filter(None, tapes)
        )

    def _count_thresholds(self) -> int:
        probe, count = self.probe, 0
        for change in ({}, *probe.program.variants()):
            with contextlib.suppress(Exception):  # the check will report that, with its case
                options = probe.options | change
                count = max(
                    count, len(thresholds_of(probe.program, probe.draw({}, options), options))
                )
        return min(count, _MOST_THRESHOLDS)
