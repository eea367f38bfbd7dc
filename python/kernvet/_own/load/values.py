"""The values of one case's inputs, from its descriptor's `values` and `data`."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from kernvet import _core
from kernvet._own.load import edges

FAMILIES = [
    "normal",
    "offset",
    "outliers",
    "small",
    "constant",
    "uniform",
    "positive",
    "negative",
    "large",
    "shifted",
]
# A function may be finite only on such values, as log is on positive ones, so all inputs get them.
_OF_ALL_INPUTS = ("uniform", "positive", "negative", "bulk", "bulk_offset")
_OF_UPSTREAM = ("offset", "outliers", "small", "constant", "bulk", "bulk_offset")


def rounded(values: Tensor, dtype: torch.dtype) -> Tensor:
    largest = torch.finfo(dtype).max
    return values.clamp(-largest, largest).to(dtype)


@dataclass
class Values:
    seed: int
    family: str
    dtype: torch.dtype
    only: str = ""  # if not empty, the one input that gets the family's values
    base: str = "normal"  # the family that edge values are made from, and the other inputs get
    varies_weights: bool = False  # a module's
    attempt: int = 0  # of the family `masked`, which hides less each time
    # The family `threshold` multiplies normal values by `scale`, so that they reach `threshold`.
    scale: float = 1
    threshold: float = 1
    # The names of the inputs drawn so far, without a range and with one.
    free: list[str] = field(default_factory=list, init=False)
    ranged: list[str] = field(default_factory=list, init=False)

    def _drawn(self, name: str, shape: Sequence[int], family: str) -> Tensor:
        values = torch.empty(tuple(shape), dtype=torch.float64, device="cpu")
        _core.draw(self.seed, name, family, values.view(-1))
        if family in ("positive", "negative"):
            return values.abs_().add_(0.01).mul_(1 if family == "positive" else -1)
        if family == "large":
            return values.mul_(30)
        return values.add_(3) if family == "shifted" else values

    def unit(self, name: str, shape: Sequence[int]) -> Tensor:
        """Uniform in [0, 1), in float64."""
        return self._drawn(name, shape, "uniform")

    def _is_picked(self, name: str) -> bool:
        return bool(self.unit(name + " picked", []) < 0.5)

    def _unit_of(self, name: str) -> edges.Unit:
        return lambda purpose, shape: self.unit(f"{name} {purpose}", shape)

    def _gets_family(self, name: str, drawn: list[str]) -> bool:
        """The first of the `drawn` inputs gets the family, and each other half of the time."""
        drawn.append(name)
        is_for_all = self.family in (*_OF_ALL_INPUTS, "threshold")
        if self.only and self.family in edges.FAMILIES and not is_for_all:
            return name == self.only
        return name == drawn[0] or is_for_all or self._is_picked(name)

    def floats(self, name: str, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
        dtype, is_own = dtype or self.dtype, self._gets_family(name, self.free)
        family = self.family if is_own else "normal"
        values = self._drawn(name, shape, self.base if self.family in edges.FAMILIES else family)
        if family == "threshold":
            values = edges.around(values, self.scale, self.threshold, dtype, self._unit_of(name))
        elif family == "far_mean":
            values = edges.with_far_mean(values, self._unit_of(name))
        elif family in edges.OF_FREE_INPUTS:
            values = edges.with_edges(values, family, dtype, self._unit_of(name), self.attempt)
        if family == "masked" and dtype.itemsize > 1:
            return values.to(dtype)
        return rounded(values, dtype)

    def upstream(self, name: str, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        is_own = self.family in _OF_UPSTREAM and self._is_picked(name)
        return rounded(self._drawn(name, shape, self.family if is_own else "normal"), dtype)

    def _fractions(self, name: str, shape: Sequence[int]) -> Tensor:
        return self.unit(name, [] if self.family == "constant" else shape).expand(tuple(shape))

    def between(
        self, name: str, shape: Sequence[int], low: float, high: float, dtype: torch.dtype | None
    ) -> Tensor:
        """Both ends are included, and rounding takes no value past them."""
        dtype = dtype or self.dtype
        fractions = self._fractions(name, shape)
        if self._gets_family(name, self.ranged) and self.family in edges.OF_RANGES:
            fractions = edges.at_ends(fractions, self.family, self._unit_of(name))
        if not dtype.is_floating_point:
            return (fractions * (high - low + 1)).floor().add(low).clamp(max=high).to(dtype)
        values = rounded(low + fractions * (high - low), dtype)
        is_outside = (values.double() < low) | (values.double() > high)
        if self.family in edges.OF_RANGES and dtype.itemsize > 1:
            middle = torch.full_like(values, (low + high) / 2)
            values = torch.where(is_outside, values.nextafter(middle), values)
            is_outside = (values.double() < low) | (values.double() > high)
        return torch.where(is_outside, (low + high) / 2, values.double()).to(dtype)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For the user's code that draws from torch's own generator."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield
