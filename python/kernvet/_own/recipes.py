"""Chooses the sizes that a check aims at, within what the reference can compute in time.

Each size should take values of every class (1, small, odd, a multiple of a tile, large). While one
size is large, the others are kept small enough to afford it.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from kernvet._arrays import to_json
from kernvet._own.load.program import Program, Sizes

Recipe = dict[str, str]  # what each size may be, such as {"T": "2:15", "E": "256|512"}

_CLASSES = ("1", "2:15", "16|32|48|64|96|128|160|192|320|384", "129:331:2", "256|512", "1025:1600")
_ALL_AT_ONCE = (("64|128", "32|64", "16", "8"), ("65:131:2", "33:67:2", "17:35:2", "5:11:2"))
_RUNGS = range(9, 17)  # real sizes lie a little above 2**9, 2**10, ... 2**16
# Each pair limits the nanoseconds of one case, and of all the cases of its kind in one dtype.
_AIMED, _REAL, _LARGEST = (3e8, 2e9), (1e9, 3.5e9), (3e10, 1e11)
_RANDOM_BUDGET, _RANDOM_WORK, _RANDOM_CASES = 5e9, 4e7, (4, 120)
_WORKLOAD = 5e9


def _rung(power: int) -> str:
    return f"{2**power + 2**power // 16 + 1}:{2**power + 2**power // 4 + 1}"


def _text(recipe: Recipe) -> str:
    return " ".join(f"{name}={values}" for name, values in recipe.items())


class Planner:
    def __init__(self, program: Program, work_at: Callable[[Sizes], float]) -> None:
        self.program, self.work_at = program, work_at
        self.least = self.work(dict.fromkeys(program.sizes, "1"))

    def work(self, recipe: Recipe) -> float:
        """Estimates a case's nanoseconds, with each size at the mean of what the recipe allows."""
        sizes = {}
        for name, values in recipe.items():
            ends = [int(end) for word in values.split("|") for end in word.split(":")[:2]]
            sizes[name] = self.program.nearest(name, -(-sum(ends) // len(ends)))
        return self.work_at(sizes)

    def fitted(self, wanted: Recipe, others: tuple[str, ...], most: float) -> Iterator[Recipe]:
        """Completes `wanted`: the other sizes get the first of `others` with which a case takes at
        most `most` nanoseconds. Yields nothing if none does."""
        for rest in others:
            recipe = dict.fromkeys(self.program.sizes, rest) | wanted
            if self.work(recipe) <= most + self.least:
                yield recipe
                return

    def within(self, queues: list[list[Recipe]], budget: float) -> list[str]:
        """Takes a recipe from each queue in turn, while the budget lasts. The first recipe of each
        queue is taken whatever it costs."""
        taken = []
        for turn, recipes in enumerate(itertools.zip_longest(*queues)):
            for recipe in filter(None, recipes):
                if turn == 0 or self.work(recipe) <= budget:
                    budget -= self.work(recipe)
                    taken.append(recipe)
        return list(dict.fromkeys(map(_text, sorted(taken, key=self.work))))

    def aimed(self) -> list[str]:
        most, budget = _AIMED
        queues = [list(self.fitted({}, classes, most)) for classes in _ALL_AT_ONCE]
        for size in self.program.sizes:
            each = (
                self.fitted({size: _CLASSES[i]}, ("2:9", "1:3"), most) for i in (3, 0, 2, 1, 5, 4)
            )
            queues.append(list(itertools.chain(*each)))
        return self.within(queues, budget)

    def real(self, most: float, budget: float, rungs: range) -> list[str]:
        queues = []
        for size in self.program.sizes:
            ladder = [
                recipe
                for power in rungs
                for recipe in self.fitted({size: _rung(power)}, ("2:4", "1:2"), most / 2)
            ]
            landmark = self.fitted({size: "1024|2048|4096"}, ("8|16", "2|4", "1"), most / 2)
            queues.append([*ladder[-1:], *landmark, *ladder[-3::-2], *ladder[-2::-2]])
        pairs: list[Recipe] = []
        for pair in itertools.combinations(self.program.sizes, 2):
            squares = (dict.fromkeys(pair, _rung(power)) for power in range(13, 6, -1))
            fitting = (r for each in squares for r in self.fitted(each, ("1:3",), most))
            pairs += itertools.islice(fitting, 1)
        return self.within([*queues, pairs], budget)

    def workloads(self) -> list[str]:
        """The definition's workloads. A slow one has its largest size halved until it is quick."""
        texts, shrunk = [], 0
        for given, options in self.program.workloads:
            sizes = dict(given)
            while (
                max(sizes.values(), default=1) > 1 and self.work_at(sizes) > _WORKLOAD + self.least
            ):
                largest = max(sizes, key=sizes.__getitem__)
                sizes[largest] = (sizes[largest] + 1) // 2
            shrunk += sizes != given
            texts.append(_text({name: to_json(each) for name, each in (sizes | options).items()}))
        if shrunk:
            self.program.notes.append(
                f"{shrunk} of the {len(texts)} workloads are slow on a CPU, so a default check "
                "shrinks their axes; --large runs them whole if memory allows"
            )
        return texts

    def description(self) -> dict[str, Any]:
        fewest, most = _RANDOM_CASES
        whole = [sizes | options for sizes, options in self.program.workloads]
        return {
            "aimed": self.aimed(),
            "real": self.real(*_REAL, _RUNGS) + self.workloads(),
            "largest": self.real(*_LARGEST, range(14, 23))
            + [_text({name: to_json(value) for name, value in each.items()}) for each in whole],
            "random_cases": max(
                fewest, min(most, int(_RANDOM_BUDGET / (_RANDOM_WORK / 2 + self.least)))
            ),
        }
