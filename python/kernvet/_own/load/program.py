"""What each way to define an op provides: its inputs, and the call that is its reference."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from kernvet._arrays import to_json
from kernvet._own.load.values import FAMILIES, Values

Tensors = dict[str, Tensor]
Sizes = dict[str, int]
Options = dict[str, Any]
Call = Callable[[Tensors], Any]

# A descriptor or a kernel's settings have these already.
RESERVED = frozenset(
    [
        "dtype",
        "backward",
        "extras",
        "relation",
        "sample",
        "values",
        "data",
        "precision",
        "conventions",
        "deterministic",
    ]
)
_PROBED_SIZES = (8, 16, 4, 2, 32, 64, 128, 1)


class Unfit(Exception):
    """No kernel can be judged on this draw. Another may do."""


class Invalid(ValueError):
    """The inputs or the files make no valid case."""


class Cost(NamedTuple):
    """Part of one forward pass: each coefficient times the sizes' powers."""

    elements: float
    nanoseconds: float
    powers: dict[str, int]


class Program:
    is_dense = False  # its format promises kernels dense tensors
    has_gradients = True
    judges_writes = True  # an input that it changes in place is an output too
    families: Sequence[str] = FAMILIES
    advice = ""  # follows an error of the reference

    def __init__(self, name: str) -> None:
        name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
        self.name = name if name[:1].isalpha() else f"op_{name}"
        self.address: list[str] = []  # the arguments that name it on a command line
        self.sizes: list[str] = []
        self.options: list[dict[str, Any]] = []  # as own_op.cpp reads them
        self.domain: dict[str, list[str]] = {}
        self.usual: dict[str, list[str]] = {}
        self.dtypes: list[str] = []
        self.positional: list[str] = []  # inputs and options, as a kernel takes them by position
        self.workloads: list[tuple[Sizes, Options]] = []
        self.notes: list[str] = []

    def draw(self, sizes: Sizes, options: Options, values: Values) -> Tensors:
        """The inputs. It may change `options`."""
        raise NotImplementedError

    def call_for(self, inputs: Tensors, options: Options) -> Call:
        """The reference for such inputs. Raises Invalid unless they fit."""
        raise NotImplementedError

    def kernel_from(self, kernel: Any, inputs: Sequence[str]) -> Any:
        """A function that takes inputs and options by name. None if the kernel is a plain one."""
        return None

    def stored_inputs(self) -> Tensors:
        """Those that a caller need not give."""
        return {}

    def is_constant(self, name: str) -> bool:
        """Whether an input has no gradient, whatever is done with it."""
        return False

    def excuses(self, sizes: Sizes, options: Options, family: str) -> bool:
        """Whether the draw goes beyond what the author wrote the reference for."""
        return False

    def known_costs(self) -> list[Cost] | None:
        """None if probes must find them."""
        return None

    def how_to_shrink(self) -> str:
        """Advice for when a case is too large."""
        return ""

    def defaults(self) -> Options:
        return {option["name"]: option["default"] for option in self.options}

    def variants(self) -> Iterator[Options]:
        """Changes of one option, which may bring other inputs into play."""
        return iter(())

    def probes(self) -> Iterator[tuple[Sizes, Options]]:
        """Small cases, of which some should work."""
        for wanted in _PROBED_SIZES:
            yield {name: self.nearest(name, wanted) for name in self.sizes}, self.defaults()

    def nearest(self, size: str, wanted: int) -> int:
        """Within the domain."""
        candidates = []
        for word in self.domain.get(size, ()):
            first, last, step = (*map(int, word.split(":")), 0, 0)[:3]
            allowed = range(first, max(first, last) + 1, step or 1)
            candidates.append(
                allowed[min(max(wanted - first, 0) // allowed.step, len(allowed) - 1)]
            )
        return min(candidates, key=lambda each: abs(each - wanted), default=wanted)

    def add_option(self, name: str, choices: Sequence[Any]) -> None:
        """The first choice is its default, and a check draws from all."""
        kinds = {bool: "flag", int: "integer", float: "real", str: "word"}
        found = {next((k for t, k in kinds.items() if isinstance(x, t)), "") for x in choices}
        found = {"real"} if found == {"integer", "real"} else found
        if len(found) != 1 or not all(found):
            raise TypeError(
                f"{name} is {list(choices)!r}; an option's choices are all flags, all numbers or "
                "all words, and a tensor's shape is one string, such as 'T E'"
            )
        kind = found.pop()
        words = [each if kind == "word" else to_json(each) for each in dict.fromkeys(choices)]
        self.options.append({"name": name, "kind": kind, "default": choices[0], "words": words})
        self.usual[name] = words


def settings_in(
    texts: Sequence[str], names: Collection[str]
) -> Iterator[tuple[str, list[str], list[int]]]:
    """Each of `names` that NAME=VALUE words set: its values, and the numbers of the largest."""
    words = [word.partition("=") for text in texts for word in re.split(r"\s+(?=\w+=)", text)]
    for name in names:
        values = [each for key, _, text in words if key == name for each in text.split("|")]
        numbers = [[int(x) for x in re.findall(r"-?\d+", each)] for each in values]
        if any(numbers):
            yield name, list(dict.fromkeys(values)), max(filter(None, numbers), key=math.prod)


def require_inputs(names: Sequence[str], inputs: Mapping[str, Any]) -> None:
    if missing := [name for name in names if name not in inputs]:
        raise Invalid(f"{missing[0]} is missing; the inputs are {', '.join(names)}")
