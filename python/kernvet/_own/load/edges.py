"""Edge values: zero rows, rows far from 0, -inf, the ends of a range, and values at a threshold.

Nothing says which axes make a "row" for a user's function. So runs of indices are marked along
every axis, and an element takes the highest mark that any of its indices has. Whichever axes the
function sums over, some of its rows then have the highest mark throughout.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Unit = Callable[[str, Sequence[int]], Tensor]  # gives named random numbers in [0, 1), in a shape

OF_FREE_INPUTS = (
    "zero_rows",
    "far_below",
    "far_above",
    "tiny_rows",
    "masked",
    "late_peak",
    "ramps",
)
OF_RANGES = ("low_end", "high_end", "near_ends")
FAMILIES = (*OF_FREE_INPUTS, *OF_RANGES, "threshold", "far_mean")


def _marked(shape: Sequence[int], levels: Sequence[float], unit: Unit) -> Tensor:
    """Gives each element one of `levels`. The first is for unmarked elements."""
    count, coins = len(levels) - 1, unit("marks", [2 * len(shape) + 1]).tolist()
    cycle = torch.tensor([each for level in range(count, 0, -1) for each in (level, 0)] + [0])
    # Sometimes every element is marked, for a function that takes the whole tensor as one row.
    is_whole = coins.pop() < (0.5 if len(shape) < 2 else 0.2)
    marks = torch.full([1] * len(shape), count if is_whole else 0)
    for axis, length in enumerate(shape):
        run = max(length // len(cycle) // (1 if coins.pop() < 0.6 else 8), 1)
        along = cycle[(torch.arange(length) // run - round(coins.pop())) % len(cycle)]
        if length > 1:
            marks = torch.maximum(marks, along.view(-1, *[1] * (len(shape) - axis - 1)))
    return torch.tensor(levels, dtype=torch.float64)[marks]


def _lines(x: Tensor) -> tuple[Tensor, Tensor]:
    """Views x as lines along its longest axis. Returns each element's line, and how far along that
    it is, from 0 to 1."""
    axis = max(reversed(range(x.ndim)), key=x.size)
    others = [1 if each == axis else size for each, size in enumerate(x.shape)]
    along = torch.arange(x.shape[axis], dtype=torch.float64) / x.shape[axis]
    return torch.arange(math.prod(others)).view(others), along.view(-1, *[1] * (x.ndim - axis - 1))


def _masked(x: Tensor, unit: Unit, attempt: int) -> Tensor:
    """Hides the start, the end or scattered parts of every other line. The function may have no
    finite answer then, so later attempts hide half of only one line."""
    line, along = _lines(x)
    last = along.max()
    if attempt > 0:
        return x.masked_fill((line == (attempt - 1) % line.numel()) & (2 * along < last), -math.inf)
    hidden = [along < last * 7 / 8, along > 0.25, 2 * along < last, unit("mask", x.shape) < 0.5]
    hidden[3] &= along > 0
    for kind, where in enumerate(hidden):
        x = x.masked_fill((line % 8 == 2 * kind) & where, -math.inf)
    return x


def with_edges(x: Tensor, family: str, dtype: torch.dtype, unit: Unit, attempt: int) -> Tensor:
    """Turns normally distributed values into those of a family of OF_FREE_INPUTS."""
    is_f16, is_extreme = dtype == torch.float16, bool(unit("extreme", []) < 1 / 3)
    if family == "zero_rows":
        return x.masked_fill(_marked(x.shape, [0, 1], unit) > 0, 0)
    if family == "tiny_rows":
        least = 2.0 ** (-14 if is_f16 else -30 if is_extreme else -20)
        return x * _marked(x.shape, [1, 2.0**-6, 2.0**-10, least], unit)
    if family in ("far_below", "far_above"):
        farthest = (3e4 if is_extreme else 200) if is_f16 else (1e5 if is_extreme else 1e3)
        shift = _marked(x.shape, [0, 20, 100, farthest], unit)
        return x + shift if family == "far_above" else x - shift
    if x.ndim == 0 or x.numel() == 0:
        return x
    if family == "late_peak":
        # A sum of millions of terms has a wide allowance. A kernel that leaves out the last terms
        # exceeds it only if those hold most of the sum.
        flat = x.flatten()
        tail = flat[-(len(flat) // 32 + 1) :].mul_(16)
        tail[-1] = 2 * tail.abs().max()
        return flat.view(x.shape)
    if family == "masked":
        return _masked(x, unit, attempt)
    line, along = _lines(x)
    return x + (along - 0.5) * torch.where(line % 2 == 0, 120, -120)


def with_far_mean(x: Tensor, unit: Unit) -> Tensor:
    """Shifts normally distributed values so that mean(x²) - mean² cancels along the longest axis,
    by more than a sound sum of that many terms may err."""
    if x.ndim == 0 or x.numel() == 0:
        return x
    length, (line, along) = max(x.shape), _lines(x)
    # Up to this mean, the roundings of a serial f32 sum are finer than the spread, and average out.
    # In a very long line it cancels too little. A far greater one cancels the whole variance, and a
    # norm then divides by little more than its eps.
    farthest = min(0.18 * 2**24 / length, 1000) if length <= 2**15 else 16000
    # Lines with one mean would all round alike. The means differ along only one axis, since the
    # function may take several lines together.
    outer = next((axis for axis, size in enumerate(line.shape) if size > 1), 0)
    shape = [size if axis == outer else 1 for axis, size in enumerate(line.shape)]
    mean = farthest * (1 - unit("means", shape) / 3)
    # An error in the variance grows with an element's distance from the mean, and one in the mean
    # does not. So each line has a peak, which holds half of its variance.
    return x + mean + math.sqrt(length) * (along == along.max())


def at_ends(fractions: Tensor, family: str, unit: Unit) -> Tensor:
    """Moves runs of values to the ends of their range, which `fractions` spans from 0 to 1."""
    ends = {"low_end": [0.0], "high_end": [1.0], "near_ends": [1 - 2.0**-20, 2.0**-20]}[family]
    marks = _marked(fractions.shape, [math.nan, *ends], unit)
    return torch.where(marks.isnan(), fractions, marks)


def around(x: Tensor, scale: float, threshold: float, dtype: torch.dtype, unit: Unit) -> Tensor:
    """Scales the rows to a quarter of `scale`, to it, and to four times it. If that is about the
    threshold's size, some elements become the threshold itself, or its neighbours."""
    x = x * scale * _marked(x.shape, [1, 0.25, 4], unit)
    if not 1 / 8 < scale / abs(threshold) < 8:
        return x
    step = torch.finfo(dtype).eps
    exact = threshold * torch.tensor([1, 1, 1 + step, 1 - step, -1], dtype=torch.float64)
    place = (unit("at the threshold", x.shape) * 40).long()
    return torch.where(place < len(exact), exact[place % len(exact)], x)
