"""Runs a tape again with seeded errors of the sizes that its bounds give.

There are three kinds of rerun, and an element's variance is the largest that any kind gives:

- Independent: every element gets its own random error.
- Lined up: equal values get equal errors, as in a real kernel, so that errors can add up in a sum.
  A 16-bit rounding is a real cast, after scaling by a random factor so that each rerun differs.
- Mirrored: errors that cancel in this function are kept from cancelling. See `_Mirrored`.

Choices and decisions keep their exact results in every rerun. jumps.py allows for those that flip.
"""

import dataclasses
import random
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from kernvet import _core
from kernvet._own.allowance.bounds import Bounds, Rounding, narrow_amplitude
from kernvet._own.tape.aten import Kind
from kernvet._own.tape.steps import Slot, Step, Tape, results_of

Observer = Callable[[Step, list[Any], dict[str, Any]], None]

_POOL = 1_048_573  # random numbers; a prime count, so that their period matches no tensor's axis
_FIRST_MIRRORED_SEED = 3000
TIE_BREAK = 2.0**-34  # relative; far below what f32 can tell apart


@cache
def _pool() -> Tensor:
    """Random numbers within ±1, stored twice in a row, so that a slice may start anywhere."""
    values = torch.empty(_POOL, dtype=torch.float64, device="cpu")
    _core.draw(0, "noise", "uniform", values)
    return (2 * values - 1).repeat(2)


class Rerun:
    def __init__(self, seed: int, lined_up: bool, gain: float = 1) -> None:
        """`gain` multiplies every error."""
        self.random = random.Random(seed)
        self.lined_up, self.gain = lined_up, gain
        self.stretch = 2 ** -self.random.random()  # at most 1, so that nothing overflows

    def uniform(self, like: Tensor) -> Tensor:
        first, count = self.random.randrange(_POOL), like.numel()
        run = _pool()[first : first + min(count, _POOL)]
        return (run if count <= _POOL else run.repeat(count // _POOL + 1)[:count]).view(like.shape)

    def with_ties_broken(self, x: Tensor, by: Tensor | None = None) -> Tensor:
        """Nudges each element by a tiny step times `by`, which is within ±1, so that none tie."""
        by = self.uniform(x) if by is None else by
        return x.clone().mul_(1 + TIE_BREAK * by * x.sgn()).add_(by, alpha=1e-200)

    def _by_value(self, x: Tensor, rounding: Rounding) -> Tensor:
        """Noise within ±1 that is a hash of each value's leading bits, so that values which are
        equal in f32 get the same error."""
        if rounding.leans:
            return x.sign() * self.random.uniform(-1, 1)
        if rounding.shared_along is not None and x.numel() > 0:
            x = x.narrow(rounding.shared_along, -1, 1)
        keys = (x.view(torch.int64) >> 29).add_(self.random.getrandbits(40))
        return keys.mul_(self.random.getrandbits(63) | 1).double().mul_(2.0**-63)

    def _onto_grid(self, x: Tensor, dtype: torch.dtype) -> None:
        x.copy_(x.mul(self.stretch).to(dtype)).div_(self.stretch)

    def _round(self, x: Tensor, rounding: Rounding) -> None:
        if x.is_complex():
            parts = torch.view_as_real(x)
            parts.addcmul_(rounding.whole[..., None], self.uniform(parts), value=self.gain)
        elif not self.lined_up:
            x.addcmul_(rounding.whole, self.uniform(x), value=self.gain)
        else:
            x.addcmul_(rounding.fine, self._by_value(x, rounding), value=self.gain)
            if rounding.narrow is not None:
                self._onto_grid(x, rounding.narrow)

    def _read(self, step: Step, arguments: list[Any]) -> None:
        """A subclass may inspect or replace a step's operands here, before the step runs."""

    def _round_as_saved(self, x: Tensor, dtype: torch.dtype) -> None:
        if self.lined_up:
            self._onto_grid(x, dtype)
        else:
            amplitude = narrow_amplitude(x.abs(), dtype).nan_to_num_(0, 0, 0)
            x.addcmul_(amplitude, self.uniform(x), value=self.gain)

    def run(self, tape: Tape, bounds: Bounds, observe: Observer | None = None) -> dict[str, Tensor]:
        """Returns the float outputs. `observe` is shown the operands of each choice and decision.
        If it is given, equal input values are first nudged apart."""
        values = dict(tape.sources)
        for slot in tape.inputs.values() if observe is not None else ():
            values[slot] = self.with_ties_broken(values[slot])
        saved = self._run_steps(tape.steps[: tape.forward_steps], bounds, values, observe)
        outputs = {name: values[slot].clone() for name, slot in tape.output_slots(False)}
        for slot, result in saved.items():
            self._round_as_saved(result, bounds.when_saved[slot])
        self._run_steps(tape.steps[tape.forward_steps :], bounds, values, observe)
        return outputs | {name: values[slot] for name, slot in tape.output_slots(True)}

    def _run_steps(
        self, steps: list[Step], bounds: Bounds, values: dict[int, Tensor], observe: Observer | None
    ) -> dict[int, Tensor]:
        saved = {}
        for step in steps:
            arguments, keywords = step.filled(values)
            places, u = bounds.numbers.get(step, ((), 0))
            for place in places:
                arguments[place] *= 1 + self.gain * u * self.random.uniform(-1, 1)
            self._read(step, arguments)
            if observe is not None and step.chosen is not None:
                observe(step, arguments, keywords)
            if step.results == [None]:
                results: Any = [None]
            elif step.kind is Kind.DECISION and step.chosen is not None:
                results = [step.chosen.clone()]
            else:
                results = results_of(step.op(*arguments, **keywords))
            for slot, result in zip(step.results, results, strict=True):
                if slot is None:
                    continue
                values[slot] = result
                if slot in bounds.roundings:
                    self._round(result, bounds.roundings[slot])
                if slot in bounds.when_saved:
                    saved[slot] = result
            for slot in step.last_uses:
                del values[slot]
        return saved


class _Mirrored(Rerun):
    """Stands for a kernel that computes the same function by another formula.

    An error that reaches a result by two paths may cancel itself, and another formula need not have
    that luck. So each step that uses a value gets that value's error with a random sign. Only the
    errors of f32 arithmetic are simulated.
    """

    def __init__(self, seed: int, exact_operands: dict[Step, dict[int, Tensor]]) -> None:
        super().__init__(seed, lined_up=False)
        self.exact_operands = exact_operands

    def _round(self, x: Tensor, rounding: Rounding) -> None:
        super()._round(x, dataclasses.replace(rounding, whole=rounding.fine))

    def _round_as_saved(self, x: Tensor, dtype: torch.dtype) -> None:
        pass

    def _read(self, step: Step, arguments: list[Any]) -> None:
        flipped = {slot for slot in step.reads if self.random.random() < 0.5}
        for place, exact in self.exact_operands.get(step, {}).items():
            if step.arguments[place] in flipped and exact.shape == arguments[place].shape:
                mirrored = 2 * exact - arguments[place]
                arguments[place] = torch.where(mirrored.isfinite(), mirrored, arguments[place])


class _OperandKeeper(Rerun):
    """An exact run that keeps each step's operands, around which `_Mirrored` mirrors errors."""

    def __init__(self) -> None:
        super().__init__(0, lined_up=False)
        self.kept: dict[Step, dict[int, Tensor]] = {}

    def _read(self, step: Step, arguments: list[Any]) -> None:
        if step.kind is Kind.SUM or step.name in ("add", "sub", "rsub", "mul", "div"):
            places = [place for place, each in enumerate(step.arguments) if type(each) is Slot]
            self.kept[step] = {place: arguments[place].clone() for place in places}


def difference(rerun: Tensor, exact: Tensor) -> Tensor:
    """rerun - exact, but 0 between equal infinities and wherever `exact` is NaN. Any other NaN
    becomes infinity."""
    apart = rerun - exact
    if apart.sum().isfinite():
        return apart
    agree = (rerun == exact) | exact.isnan()
    return apart.nan_to_num_(torch.inf, torch.inf, -torch.inf).masked_fill_(agree, 0)


class Spread:
    """Estimates the variance of each output element, from as many reruns as are asked for."""

    def __init__(self, tape: Tape, bounds: Bounds) -> None:
        self.tape, self.bounds, self.count = tape, bounds, 0
        self.mirrored_count = 0
        self.squares = {
            name: torch.zeros(3, *output.value.shape, dtype=torch.float64)
            for name, output in tape.outputs.items()
        }

    def extend_to(self, count: int) -> None:
        for seed in range(self.count, count):
            for name, value in Rerun(seed, seed % 2 == 1).run(self.tape, self.bounds).items():
                apart = difference(value, self.tape.outputs[name].value)
                self.squares[name][seed % 2].addcmul_(apart, apart)
        self.count = max(self.count, count)

    def extend_mirrored_to(self, count: int) -> None:
        if count <= self.mirrored_count:
            return
        keeper = _OperandKeeper()
        keeper.run(self.tape, Bounds())
        for seed in range(self.mirrored_count, count):
            rerun = _Mirrored(_FIRST_MIRRORED_SEED + seed, keeper.kept)
            for name, value in rerun.run(self.tape, self.bounds).items():
                apart = difference(value, self.tape.outputs[name].value).nan_to_num_(0, 0, 0)
                self.squares[name][2].addcmul_(apart, apart)
        self.mirrored_count = count

    def mirrored_variance(self, name: str) -> Tensor:
        """The variance that errors of f32 arithmetic cause in a kernel with another formula."""
        squares = self.squares[name][2]
        if not squares.any():
            return squares
        # Where a - b is near 0 by chance, (a - b)·c has a tiny error, but a kernel that computes
        # a·c - b·c has an ordinary one. So no element counts as less than the median. That holds
        # also for a gradient that is 0 by structure, as that of a scan's first gate is.
        floored = squares.clamp(min=squares[squares > 0].median())
        if not self.tape.outputs[name].is_gradient:
            floored.masked_fill_(squares == 0, 0)
        return floored.div_(self.mirrored_count)

    def variance(self, name: str) -> Tensor:
        """For each element, the largest variance among the three kinds of rerun."""
        variance = self.squares[name][:2].amax(0).div_(self.count // 2)
        if self.mirrored_count == 0:
            return variance
        return torch.maximum(variance, self.mirrored_variance(name))
