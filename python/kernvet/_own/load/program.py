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

# No size or option may have these names, since a descriptor or a kernel's settings use them.
RESERVED = frozenset(
    [
        "dtype",
        "backward",
        "requires_grad",
        "extras",
        "relation",
        "sample",
        "values",
        "data",
        "precision",
        "conventions",
        "deterministic",
        "values_in",
        "values_at",
        "varied_weights",
        "sparse_upstream",
    ]
)
_PROBED_SIZES = (8, 16, 4, 2, 32, 64, 128, 1)


class Unfit(Exception):
    """No kernel can be judged on these drawn inputs, so the search should draw others."""


class Invalid(ValueError):
    """The inputs or the files make no valid case."""


class Cost(NamedTuple):
    """One term of what it takes to judge a whole case that passes. With powers {"T": 2, "E": 1},
    both coefficients are to be multiplied by T²·E."""

    nanoseconds: float
    bytes: float
    powers: dict[str, int]
    is_loop: bool = False  # the number of the function's steps grows in this way


class Program:
    is_dense = False  # its format promises kernels dense tensors
    keeps_to_default_stream = False  # its format's harness calls kernels on no other
    has_gradients = True
    has_weights = False  # it is a module, whose parameters are inputs
    judges_writes = True  # an input that it changes in place is an output too
    may_be_hollow = False  # its inputs follow from their shapes alone; see hollow.py
    families: Sequence[str] = FAMILIES
    advice = ""  # what to suggest when the reference raises an error

    def __init__(self, name: str) -> None:
        name = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
        self.name = name if name[:1].isalpha() else f"op_{name}"
        self.address: list[str] = []  # the arguments that name it on a command line
        self.sizes: list[str] = []
        self.options: list[dict[str, Any]] = []  # as own_op.cpp reads them
        self.domain: dict[str, list[str]] = {}  # the only values that the reference is defined for
        self.usual: dict[str, list[str]] = {}  # the values drawn, unless the user asks for others
        self.dtypes: list[str] = []
        self.positional: list[str] = []  # inputs and options, as a kernel takes them by position
        self.workloads: list[tuple[Sizes, Options]] = []
        self.notes: list[str] = []

    def draw(self, sizes: Sizes, options: Options, values: Values) -> Tensors:
        """Draws one case's inputs. It may change `options`, as a workload's scalars do."""
        raise NotImplementedError

    def call_for(self, inputs: Tensors, options: Options) -> Call:
        """Returns the reference as a function of inputs like these. Raises Invalid if their names
        or shapes are wrong."""
        raise NotImplementedError

    def kernel_from(self, kernel: Any, inputs: Sequence[str]) -> Any:
        """If the kernel is a module, wraps it as a function that takes inputs and options by name.
        Otherwise returns None."""
        return None

    def with_declared_types(self, kernel: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps a kernel that takes its arguments by name, if it expects another type for one of
        them than a case holds."""
        return kernel

    def stored_inputs(self) -> Tensors:
        """The inputs that assert_close need not be given, such as a module's parameters."""
        return {}

    def is_constant(self, name: str) -> bool:
        """Whether an input never gets a gradient, like a module's buffer."""
        return False

    def excuses(self, sizes: Sizes, options: Options, family: str) -> bool:
        """Whether this draw goes beyond the inputs that the reference's author gave. If so, an
        error of the reference skips the case, and does not end the check."""
        return False

    def known_costs(self) -> list[Cost] | None:
        """Those of a forward pass, or None if they must be measured by running the reference."""
        return None

    def how_to_shrink(self) -> str:
        """Advice for when a case is too large."""
        return ""

    def defaults(self) -> Options:
        return {option["name"]: option["default"] for option in self.options}

    def variants(self) -> Iterator[Options]:
        """Yields other values of one option at a time, which may give more inputs a gradient."""
        return iter(())

    def probes(self) -> Iterator[tuple[Sizes, Options]]:
        """Yields small cases to try, until the reference runs on one."""
        for wanted in _PROBED_SIZES:
            yield {name: self.nearest(name, wanted) for name in self.sizes}, self.defaults()

    def nearest(self, size: str, wanted: int) -> int:
        """The value closest to `wanted` that the domain allows for this size."""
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
    """Finds the NAME=VALUE words for `names`. Yields each name, its values, and the integers in its
    largest value: "shape=2,3|4,5" gives ("shape", ["2,3", "4,5"], [4, 5])."""
    words = [word.partition("=") for text in texts for word in re.split(r"\s+(?=\w+=)", text)]
    for name in names:
        values = [each for key, _, text in words if key == name for each in text.split("|")]
        numbers = [[int(x) for x in re.findall(r"-?\d+", each)] for each in values]
        if any(numbers):
            yield name, list(dict.fromkeys(values)), max(filter(None, numbers), key=math.prod)


def require_inputs(names: Sequence[str], inputs: Mapping[str, Any]) -> None:
    if missing := [name for name in names if name not in inputs]:
        raise Invalid(f"{missing[0]} is missing; the inputs are {', '.join(names)}")
