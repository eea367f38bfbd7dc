"""Judges a large case on a sample of its rows, where the function treats each row on its own.

A row is one index along a size, such as T in a norm or M in a matrix product. The exact answer is
still computed for every row, a chunk at a time, and the rows in which the kernel is farthest from
it join the sample. Only the sample gets the reruns that an allowance takes.

If only a few rows have an upstream gradient, those are the sample. Every other row's gradients are
0 and need no exact pass, and a gradient that sums over the rows is that of the sample.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from kernvet import _core
from kernvet._own.allowance.reruns import difference
from kernvet._own.load.program import Tensors, Unfit
from kernvet._own.load.values import Values
from kernvet._own.runs import Call
from kernvet._own.tape.steps import Output, Tape

_CHUNK, _SAMPLE = 2**18, 2**15  # elements of the inputs and the outputs
_LEAST_ROWS, _WORST_ROWS = 6, 4


def _are_same(a: Tensor, b: Tensor) -> bool:
    tolerance = 1e-9 * float(b.nan_to_num(0, 0, 0).abs().max()) if b.numel() else 0
    return bool(a.shape == b.shape and torch.allclose(a, b, 1e-9, tolerance, equal_nan=True))


def _only_other_axis(a: Tensor, b: Tensor, lengths: tuple[int, int]) -> int | None:
    """The axis that has these lengths in a and in b, if their shapes differ in nothing else."""
    differing = [i for i in range(min(a.ndim, b.ndim)) if a.shape[i] != b.shape[i]]
    if a.ndim != b.ndim or [(a.shape[i], b.shape[i]) for i in differing] != [lengths]:
        return None
    return differing[0]


def _excess(got: Tensor, exact: Tensor) -> Tensor:
    """A cheap measure of error: what exceeds the output's own rounding, over the exact value's size
    plus the size of a typical one."""
    size = exact.abs().nan_to_num_(0, 0)
    u = torch.finfo(got.dtype).eps / 2 if got.is_floating_point() else 0
    excess = difference(got.double(), exact).abs_().sub_(size, alpha=u)
    return excess.div_(size.add_(float(size.mean()) + 1e-300))


def _is_suspect(got: Tensor, exact: Tensor) -> bool:
    usual = max(8 * torch.finfo(got.dtype).eps, 2.0**-10)
    return exact.numel() > 0 and bool(_excess(got, exact).max() > usual)


class _Scan(NamedTuple):
    """What is kept of the exact answer, which is computed a chunk of rows at a time."""

    exact: dict[
        int, tuple[Tensors, int]
    ]  # for each candidate row: some values, and its place there
    worst: list[tuple[float, int]]  # each chunk's worst row, with its error
    sums: Tensors  # the gradients that sum over the rows


class Sample(NamedTuple):
    indices: list[int]
    call: Call  # of those rows alone
    tape: Tape
    got: Tensors  # the kernel's outputs in those rows, and any sum that those rows alone make


@dataclass
class Rows:
    FIRST = slice(0, 2)  # enough rows to learn the outputs' shapes from

    axes: dict[str, int]  # of each input, upstream gradient and output that has these rows
    first_input: str

    def count(self, call: Call) -> int:
        return int(call.inputs[self.first_input].shape[self.axes[self.first_input]])

    def part(self, name: str, tensor: Tensor, indices: slice | list[int]) -> Tensor:
        if name not in self.axes:
            return tensor
        return tensor[(slice(None),) * self.axes[name] + (indices,)]

    def of(self, call: Call, indices: slice | list[int]) -> Call:
        inputs, upstreams = (
            {name: self.part(name, each, indices).contiguous() for name, each in tensors.items()}
            for tensors in (call.inputs, call.upstreams)
        )
        return call._replace(inputs=inputs, upstreams=upstreams)

    def whole_shape(self, name: str, output: Output, call: Call) -> list[int]:
        """The shape in `call` of an output that was computed from some of its rows."""
        shape = list(output.value.shape)
        if name in self.axes:
            shape[self.axes[name]] = self.count(call)
        return shape

    def _elements_of_row(self, call: Call) -> float:
        """Counts those of the inputs, the outputs and the inputs' gradients."""
        first = self.of(call, self.FIRST)
        outputs = {name: each.value for name, each in first.record().outputs.items()}
        tensors = [each for name, each in (first.inputs | outputs).items() if name in self.axes]
        return max(sum(each.numel() for each in tensors) / self.count(first), 1)

    def spread(self, call: Call, seed: int) -> list[int]:
        """Enough rows for a sample, with the first and the last."""
        wanted = max(int(_SAMPLE / self._elements_of_row(call)), _LEAST_ROWS)
        return _core.sample_indices(self.count(call), wanted, seed, [])

    def filled_in(
        self,
        name: str,
        shape: Sequence[int],
        indices: list[int],
        draw: Callable[[list[int]], Tensor],
    ) -> Tensor:
        """A tensor that is drawn in these rows, and is 0 in the others."""
        axis = self.axes[name]
        drawn = draw([*shape[:axis], len(indices), *shape[axis + 1 :]])
        return drawn.new_zeros(tuple(shape)).index_copy_(axis, torch.tensor(indices), drawn)

    def _are_nonzero(self, call: Call, tensors: Tensors) -> Tensor:
        """For each row, whether any of the tensors holds anything but 0 there."""
        found = torch.zeros(self.count(call), dtype=torch.bool)
        for name in tensors.keys() & self.axes.keys():
            found |= (tensors[name] != 0)[None].movedim(self.axes[name] + 1, 0).flatten(1).any(1)
        return found

    def _worst_row(self, name: str, got: Tensor, exact: Tensor) -> tuple[float, int]:
        excess = _excess(got, exact)
        others = [axis for axis in range(exact.ndim) if axis != self.axes[name]]
        worst, row = (excess.amax(others) if others else excess).max(0)
        return float(worst), int(row)

    def _scan(self, call: Call, got: Tensors, regular: list[int]) -> _Scan:
        chunk = max(int(_CHUNK / self._elements_of_row(call)), 2)
        scan, names = _Scan({}, [], {}), [name for name in got if name in self.axes]
        for first in range(0, self.count(call), chunk):
            indices = slice(first, first + chunk)
            tape = self.of(call, indices).record()
            if tape.unfit:
                raise Unfit(tape.unfit)
            for name in got.keys() & tape.outputs.keys() - self.axes.keys():
                scan.sums[name] = tape.outputs[name].value + scan.sums.get(name, 0)
            values = {name: tape.outputs[name].value for name in names}
            worst = [self._worst_row(n, self.part(n, got[n], indices), values[n]) for n in names]
            scan.worst.extend((excess, first + place) for excess, place in worst)
            places = [i - first for i in regular if first <= i < first + chunk]
            places += [place for _, place in worst]
            kept = {name: self.part(name, each, places) for name, each in values.items()}
            scan.exact.update({first + place: (kept, i) for i, place in enumerate(places)})
        return scan

    def sample(self, call: Call, got: Tensors, seed: int) -> Sample | None:
        """Returns None if the case must be judged whole: if it is small, if a gradient that sums
        over the rows looks wrong, or if the rows depend on each other at these sizes or values."""
        reached = self.of(call, self.FIRST).record().outputs
        got = {name: each for name, each in got.items() if name in reached and each.numel() > 0}
        count, regular = self.count(call), self.spread(call, seed)
        if not got.keys() & self.axes.keys() or 2 * len(regular) > count:
            return None
        has_upstream, scanned = self._are_nonzero(call, call.upstreams), call
        if is_sparse := 0 < 2 * int(has_upstream.sum()) <= count:
            gradients = {name: each for name, each in got.items() if reached[name].is_gradient}
            stray = (self._are_nonzero(call, gradients) & ~has_upstream).nonzero()[:_WORST_ROWS]
            regular = torch.cat([has_upstream.nonzero(), stray]).flatten().tolist()
            scanned = call._replace(upstreams={})
        in_scan = {n: x for n, x in got.items() if not (is_sparse and reached[n].is_gradient)}
        scan = self._scan(scanned, in_scan, regular)
        if any(_is_suspect(got[name], exact) for name, exact in scan.sums.items()):
            return None
        chosen = sorted({*regular, *(i for _, i in heapq.nlargest(_WORST_ROWS, scan.worst))})
        part = self.of(call, chosen)
        tape = part.record()
        if tape.unfit and is_sparse:  # the scan has not seen the gradients
            raise Unfit(tape.unfit)
        compared = [*range(0, len(chosen), math.ceil(len(chosen) / 16)), len(chosen) - 1]
        for name in in_scan.keys() & self.axes.keys():
            in_chunks = [scan.exact[chosen[i]] for i in compared]
            rows = [self.part(name, values[name], [place]) for values, place in in_chunks]
            alone = self.part(name, tape.outputs[name].value, compared)
            if tape.unfit or not _are_same(alone, torch.cat(rows, self.axes[name])):
                return None
        judged = {n: self.part(n, x, chosen) for n, x in got.items() if n not in scan.sums}
        return Sample(chosen, part, tape, judged)


def rows_along(call_with: Callable[[int], Call], values: Values) -> Rows | None:
    """Finds out whether the rows along one size are independent. `call_with` draws a small case
    with that many of them. They are if a few, in another order, give the same results."""
    lengths, picked = (5, 7), [5, 0, 3]
    shorter, call = call_with(lengths[0]).inputs, call_with(lengths[1])

    def upstream(name: str, output: Output) -> Tensor:
        drawn = values.upstream(name, output.value.shape, output.dtype)
        return call.upstreams.setdefault("d_" + name, drawn)

    tape = call.record_with(upstream)
    changed = [name for name, each in call.inputs.items() if each.shape != shorter[name].shape]
    found = {name: _only_other_axis(shorter[name], call.inputs[name], lengths) for name in changed}
    axes = {name: axis for name, axis in found.items() if axis is not None}
    if tape.unfit or not axes or len(axes) < len(found):
        return None
    rows = Rows(axes, changed[0])
    for name, output in rows.of(call, picked).record_with(None).outputs.items():
        axis = _only_other_axis(output.value, tape.outputs[name].value, (len(picked), lengths[1]))
        if axis is None:
            return None
        axes[name] = axes["d_" + name] = axis
    axes |= {"d_" + name: axes[name] for name in changed}
    for name, output in rows.of(call, picked).record().outputs.items():
        if name in axes and not _are_same(
            output.value, rows.part(name, tape.outputs[name].value, picked)
        ):
            return None
    return rows
