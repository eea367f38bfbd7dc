"""What a program's cases cost, and the examples and workloads that fit those costs."""

import functools
from collections.abc import Sequence
from typing import Any

from kernvet._arrays import to_json
from kernvet._own.load.costs import OF_INPUT, OF_OUTPUT, Tally, costs_of, work_at
from kernvet._own.load.program import Cost, Options, Sizes
from kernvet._own.probe import Probe, case_text, ones_upstream
from kernvet._own.runs import run

_ONE_EXAMPLE, _ONE_WORKLOAD, _ALL_WORKLOADS = 3e8, 5e9, 4e10  # nanoseconds
_WITH_BACKWARD = 3  # times the cost of forward, where that of backward is not measured


def _recipe(sizes: Sizes, options: Options) -> str:
    return " ".join(f"{name}={to_json(each)}" for name, each in (sizes | options).items())


def _tally_at(probe: Probe, written: Sequence[str], leaves: Sequence[str], sizes: Sizes) -> Tally:
    tally, options = Tally(), dict(probe.options)
    inputs = probe.draw(sizes, options)
    tape = run(probe.program, inputs, options, written, leaves, ones_upstream, tally)
    for name, each in inputs.items():
        tally.add(name, each.numel(), OF_INPUT)
    for name, output in tape.outputs.items():
        tally.add(name, output.value.numel(), OF_OUTPUT)
    return tally


class Expenses:
    def __init__(self, probe: Probe, written: Sequence[str], leaves: Sequence[str]) -> None:
        self.probe, self.program = probe, probe.program

        def measured(of: Sequence[str]) -> list[Cost]:
            return costs_of(
                self.program, probe.sizes, functools.partial(_tally_at, probe, written, of)
            )

        known = self.program.known_costs()
        self.forward = self.with_backward = known or measured([])
        if known:
            self.with_backward = [
                Cost(_WITH_BACKWARD * c.nanoseconds, _WITH_BACKWARD * c.bytes, c.powers)
                for c in known
            ]
        elif leaves:
            self.with_backward = measured(leaves)
        # Whether a default check draws cases with gradients.
        self.has_backward = bool(leaves) and self.program.usual.get("backward") != ["false"]
        self.least = self._work_with_all(1)

    def _work_at(self, sizes: Sizes) -> float:
        return work_at(self.with_backward if self.has_backward else self.forward, sizes)

    def _work_with_all(self, wanted: int) -> float:
        return self._work_at({n: self.program.nearest(n, wanted) for n in self.program.sizes})

    def _example(self, wanted: int, family: str) -> str:
        while wanted > 1 and self._work_with_all(wanted) > _ONE_EXAMPLE:
            wanted //= 2
        # Ragged examples give each size another value, so that swapped axes show.
        program, step = self.program, wanted % 2 * 2 if wanted > 1 else 0
        sizes = {n: program.nearest(n, wanted + i * step) for i, n in enumerate(program.sizes)}
        backward = {"backward": "true"} if self.has_backward else {}
        return case_text(sizes, {"values": family} | backward)

    def _quick_workloads(self) -> list[str]:
        """A definition's workloads. A slow one has its sizes halved until it is quick. They are
        halved together, since one may have to stay above another, as keys do above queries."""
        workloads, recipes, shrunk = self.program.workloads, [], 0
        most = min(_ONE_WORKLOAD, _ALL_WORKLOADS / max(len(workloads), 1)) + self.least
        for given, options in workloads:
            sizes = dict(given)
            while max(sizes.values(), default=1) > 2 and self._work_at(sizes) > most:
                sizes = {n: (size + 1) // 2 if size > 2 else size for n, size in sizes.items()}
            shrunk += sizes != given
            recipes.append(_recipe(sizes, options))
        if shrunk:
            self.program.notes.append(
                f"{shrunk} of the {len(recipes)} workloads are slow on a CPU, so a default check "
                "shrinks their axes; --large runs them whole if memory allows"
            )
        return recipes

    def as_json(self) -> dict[str, Any]:
        family = self.probe.family
        examples = {"plain": (16, family), "ragged": (37, family)}
        examples |= {"single": (1, family), "positive": (19, "positive")}
        return {
            "least_seconds": self.least / 1e9,
            "forward_costs": [cost._asdict() for cost in self.forward],
            "costs_with_backward": [cost._asdict() for cost in self.with_backward],
            "workloads": self._quick_workloads(),
            "whole_workloads": [_recipe(*each) for each in self.program.workloads],
            "fixtures": [{"name": n, "fields": self._example(*x)} for n, x in examples.items()],
            "workload": self._example(256, family),
        }
