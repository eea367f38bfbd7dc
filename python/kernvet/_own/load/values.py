"""The values of one case's inputs, from its descriptor's `values` and `data`."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from kernvet import _core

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


class Values:
    def __init__(self, seed: int, family: str, dtype: torch.dtype) -> None:
        self.seed, self.family, self.dtype = seed, family, dtype
        self.first: str | None = None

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

    def floats(self, name: str, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
        """The first input gets the case's family. Each other input gets it half of the time, and
        is otherwise normal."""
        self.first = self.first or name
        is_own = name == self.first or self.family in _OF_ALL_INPUTS or self._is_picked(name)
        values = self._drawn(name, shape, self.family if is_own else "normal")
        return rounded(values, dtype or self.dtype)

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
        if not dtype.is_floating_point:
            return (fractions * (high - low + 1)).floor().add(low).clamp(max=high).to(dtype)
        values = rounded(low + fractions * (high - low), dtype)
        is_outside = (values.double() < low) | (values.double() > high)
        return torch.where(is_outside, (low + high) / 2, values.double()).to(dtype)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For the user's code that draws from torch's own generator."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield
