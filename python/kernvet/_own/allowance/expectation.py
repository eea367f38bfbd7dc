"""Each output's exact value and allowance. The verdict itself is the judge's, in C++.

Reruns are slow, so the estimate is refined in stages. A few reruns give a rough standard deviation,
which is scaled down to be safe. If the kernel passes even then, that ends it. A kernel fails only
after all the reruns, or when it is so far off that no better estimate could excuse it.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from kernvet._own.allowance.bounds import bounds_of
from kernvet._own.allowance.jumps import GAIN, Jumps, shown_choices
from kernvet._own.allowance.precision import FLUSHED_BELOW, Precision, roundoff_of
from kernvet._own.allowance.reruns import Spread, difference
from kernvet._own.tape.aten import is_continuous
from kernvet._own.tape.steps import Tape

_DEVIATIONS = 6
_UNBOUNDED = 1e150
# If the function is about linear over its errors, the worst amplified rerun lies within this many
# standard deviations. Any excess is a long tail, as from exp or a division, and is allowed on top.
_USUAL_WIDEST = 3.2
_JUMP_MARGIN = 2  # a kernel may flip several decisions in a combination that no rerun tried
_GROSS = 50  # error/allowance that no better estimate would excuse


class _Stage(NamedTuple):
    reruns: int
    amplified: int  # further reruns with enlarged errors, which look for decisions that can flip
    trust: float  # the factor on the standard deviation that this stage measures


# The early stages lower the measured deviation by about two standard errors, so that no wrong
# kernel passes by luck. The last raises it by as much, so that no sound kernel fails by luck.
_STAGES = [_Stage(4, 0, 0.5), _Stage(8, 0, 0.65), _Stage(16, 4, 0.8), _Stage(32, 12, 0.9)]
_LAST_STAGE = _Stage(64, 32, 1.2)


class Expected(NamedTuple):
    value: Tensor
    variance: Tensor
    drift: Tensor  # added to the allowance as it is: the effect of flipped decisions and long tails
    alternative: Tensor | None  # the kernel's own value, where it is as right as `value`
    undecided: int  # how many elements a flipped decision or an overflow leaves open


class _Estimator:
    def __init__(self, tape: Tape, precision: Precision, got: Mapping[str, Tensor]) -> None:
        self.stored = {name: each.dtype for name, each in got.items()}
        self.got = {name: each.double() for name, each in got.items()}
        self.bounds = bounds_of(tape, precision)
        known = shown_choices(tape, self.bounds, self.got)
        self.first_outputs = tape.outputs
        if any(each.where.any() for each in known.values()):
            assert tape.again is not None
            tape = tape.again(known)
            self.bounds = bounds_of(tape, precision)
        self.tape = tape
        self.spread, self.jumps = Spread(tape, self.bounds), Jumps(tape, self.bounds, known)

    def is_continuous(self, name: str) -> bool:
        return is_continuous(self.tape.outputs[name].dtype)

    def parts(self, name: str, trust: float) -> tuple[Tensor, Tensor]:
        """Returns each element's standard deviation, multiplied by `trust`, and its drift."""
        if not self.is_continuous(name):
            return torch.zeros_like(self.jumps.size(name)), self.jumps.size(name)
        deviation = self.spread.variance(name).sqrt_().clamp_(max=_UNBOUNDED)
        if self.jumps.count == 0:
            return deviation * trust, torch.zeros_like(deviation)
        tail = (self.jumps.widest[name] - _USUAL_WIDEST * GAIN * deviation).clamp_(min=0)
        drift = _JUMP_MARGIN * self.jumps.size(name) + tail * (self.jumps.count >= 12)
        return deviation * trust, drift.clamp_(max=_UNBOUNDED)

    def allowance(self, name: str, trust: float) -> Tensor:
        deviation, drift = self.parts(name, trust)
        if not self.is_continuous(name):
            return drift
        output = self.tape.outputs[name]
        stored = self.stored.get(name, output.dtype)
        u = roundoff_of(stored)
        step = max(2 * u * torch.finfo(stored).tiny, FLUSHED_BELOW if u > 1e-15 else 1e-300)
        return drift.add_(deviation, alpha=_DEVIATIONS).add_(output.value.abs(), alpha=u).add_(step)

    def is_accepted(self, name: str) -> Tensor:
        """Which elements of an integer, boolean or FP8 output lie in the range of the reruns'."""
        moved = difference(self.got[name], self.tape.outputs[name].value)
        return (moved >= self.jumps.least[name]) & (moved <= self.jumps.most[name])

    def worst_ratio(self, name: str, trust: float) -> float:
        if self.got[name].numel() == 0:
            return 0
        if not self.is_continuous(name):
            return 0 if self.is_accepted(name).all() else torch.inf
        error = difference(self.got[name], self.tape.outputs[name].value).abs_()
        return float(error.div_(self.allowance(name, trust)).nan_to_num_(0, torch.inf).max())

    def refine(self) -> float:
        """Reruns until the verdict is clear. Returns the factor for the judge's deviations."""
        pending = [name for name in self.got if name in self.tape.outputs]
        for stage in _STAGES if pending else ():
            self.spread.extend_to(stage.reruns)
            ratios = [self.worst_ratio(name, stage.trust) for name in pending]
            if max(ratios) > 1 and stage.amplified:
                self.spread.extend_rearranged_to(stage.reruns // 2)
                self.jumps.extend_to(stage.amplified if self.jumps.doubtful else 0)
                ratios = [self.worst_ratio(name, stage.trust) for name in pending]
            is_plain = stage.reruns >= 16 and not self.jumps.doubtful and self.is_linear(pending)
            if all(ratio <= 1 or (is_plain and ratio > _GROSS) for ratio in ratios):
                return 1
        self.spread.extend_to(_LAST_STAGE.reruns)
        self.spread.extend_rearranged_to(_LAST_STAGE.reruns // 2)
        self.jumps.extend_to(_LAST_STAGE.amplified)
        trust = _LAST_STAGE.trust
        if not pending or max(self.worst_ratio(name, trust) for name in pending) > 1:
            allowances = {name: self.allowance(name, trust) for name in self.tape.outputs}
            self.jumps.widen_where_unsettled(allowances)
        return trust

    def is_linear(self, names: list[str]) -> bool:
        """Whether the errors are mostly small beside the values, so that they have no long tail."""
        return all(
            self.spread.variance(name).sum() <= 1e-3 * self.tape.outputs[name].value.square().sum()
            for name in names
        )

    def expected(self, name: str, trust: float) -> Expected:
        value, got = self.tape.outputs[name].value, self.got.get(name)
        deviation, drift = self.parts(name, trust)
        is_lost = deviation >= _UNBOUNDED / 2  # a rerun was not finite, so a kernel need not be
        is_undecided = is_lost | (
            self.jumps.size(name) > _DEVIATIONS * deviation + 1e-9 * value.abs()
        )
        alternative = None
        if not self.is_continuous(name):
            is_undecided |= value != self.first_outputs[name].value
            alternative = None if got is None else torch.where(self.is_accepted(name), got, value)
        elif got is not None and is_lost.any():
            alternative = torch.where(is_lost, got, value)
        return Expected(value, deviation.square_(), drift, alternative, int(is_undecided.sum()))


def expectations_of(
    tape: Tape, precision: Precision, got: Mapping[str, Tensor]
) -> tuple[dict[str, Expected], set[str]]:
    """Returns what is expected of each output, and the ATen ops whose error had to be guessed.
    `got` holds the kernel's outputs, if there are any."""
    estimator = _Estimator(tape, precision, got)
    trust = estimator.refine()
    expected = {name: estimator.expected(name, trust) for name in estimator.tape.outputs}
    return expected, estimator.bounds.unknown
