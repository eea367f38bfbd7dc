"""Each output's exact value, variance and drift. The judge, in C++, makes its allowance of them.

Reruns are slow, so the estimate is refined in stages. A few reruns give a rough standard deviation,
which is scaled down to be safe. If the kernel passes even then, that ends it. A kernel fails only
after all the reruns, or when it is so far off that no better estimate could excuse it.
"""

import enum
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from kernvet import _core
from kernvet._arrays import Bits, all_to_bits, as_torch, dtype_name
from kernvet._own.allowance import rearranged
from kernvet._own.allowance.bounds import bounds_of
from kernvet._own.allowance.jumps import DEVIATIONS, GAIN, Jumps, shown_choices
from kernvet._own.allowance.precision import Precision, roundoff_of
from kernvet._own.allowance.reruns import Rerun, Spread, difference
from kernvet._own.tape.aten import is_continuous, is_narrow
from kernvet._own.tape.steps import Output, Tape

_UNBOUNDED = 1e150
# Such a variance means that a rerun was not finite, so a kernel's result need not be either.
_LOST = _UNBOUNDED**2 / 8
_SHARED_RERUNS, _MOST_AMPLIFIED = 16, 256
# If the function is about linear over its errors, the worst amplified rerun lies within this many
# standard deviations. Any excess is a long tail, as from exp or a division, and is allowed on top.
_USUAL_WIDEST = 3.2
_JUMP_MARGIN = 2  # a kernel may flip several decisions in a combination that no rerun tried
_GROSS = 50  # error/allowance that no better estimate would excuse, even in one element
_MANY_WRONG = 16  # an output is widely wrong if 16 of its elements are, and at least one in 16


class _Stage(NamedTuple):
    reruns: int
    amplified: int  # further reruns with enlarged errors, which look for decisions that can flip
    trust: float  # the factor on the standard deviation that this stage measures
    widely_gross: float  # as _GROSS, for an output in which many elements are wrong


# The early stages lower the measured deviation by about two standard errors, so that no wrong
# kernel passes by luck. The last raises it by as much, so that no sound kernel fails by luck.
_STAGES = [
    _Stage(4, 0, 0.5, math.inf),
    _Stage(8, 0, 0.65, 24),
    _Stage(16, 4, 0.8, 8),
    _Stage(32, 12, 0.9, 4),
]
_LAST_STAGE = _Stage(64, 32, 1.2, 1)
# If a rerun is costly, fewer make the last stage, so its standard errors are larger.
_COSTLY_ELEMENTS, _LAST_IF_COSTLY = 2**24, _Stage(16, 4, 2, 1)


class _Verdict(enum.Enum):
    RIGHT = enum.auto()
    WRONG = enum.auto()  # a better estimate may yet excuse it
    GROSS = enum.auto()


class Expected(NamedTuple):
    """As in reference/bounds/expected.h. A variance or a drift of None is 0."""

    value: Tensor
    variance: Tensor | None = None
    drift: Tensor | None = None  # the effect of flipped decisions, long tails and rounded options
    alternative: Tensor | None = None  # the kernel's own value, where it is as right as `value`
    exact: bool = False
    rounds_independently: bool = False  # its bias and its spread are to be judged
    undecided: int = 0  # how many elements a flipped decision or an overflow leaves open
    roughness: float = 1

    @staticmethod
    def of(output: Output) -> "Expected":
        return Expected(output.value, exact=not is_continuous(output.dtype))

    def for_judge(self, got: Tensor | None = None) -> dict[str, Bits]:
        parts = {"variance": self.variance, "drift": self.drift}
        parts = {n: torch.zeros_like(self.value) if x is None else x for n, x in parts.items()}
        return all_to_bits(
            parts | {"value": self.value, "alternative": self.alternative, "got": got}
        )

    def allowance(self, stored: torch.dtype) -> Tensor:
        return as_torch(_core.allowance(self.for_judge(), dtype_name(stored), self.exact))


class Estimator:
    def __init__(
        self,
        tape: Tape,
        precision: Precision,
        got: Mapping[str, Tensor],
        moves_with_options: Callable[[], Mapping[str, Tensor]] = dict,
    ) -> None:
        """`got` holds the kernel's outputs, if there are any."""
        self.got, self.precision, self.moves_with_options = got, precision, moves_with_options
        self.bounds = bounds_of(tape, precision)
        indices = {
            name: each.double() for name, each in got.items() if not each.is_floating_point()
        }
        known = shown_choices(tape, self.bounds, indices)
        self.first_outputs = tape.outputs
        if any(each.where.any() for each in known.values()):
            assert tape.again is not None
            tape = tape.again(known)
            self.bounds = bounds_of(tape, precision)
        self.tape = tape
        self.spread, self.jumps = Spread(tape, self.bounds), Jumps(tape, self.bounds, known)
        elements = sum(each.fine.numel() for each in self.bounds.roundings.values())
        self.last = _LAST_IF_COSTLY if got and elements > _COSTLY_ELEMENTS else _LAST_STAGE
        self.option_moves: Mapping[str, Tensor] | None = None
        self.variances: dict[str, Tensor] = {}

    def _extend_to(self, stage: _Stage, thoroughly: bool) -> None:
        """`thoroughly` adds the costlier estimates, which can only widen an allowance."""
        self.spread.extend_to(stage.reruns)
        if thoroughly:
            self.spread.extend_mirrored_to(stage.reruns // 2)
            is_last = stage == self.last
            self.jumps.extend_to(stage.amplified if self.jumps.doubtful or is_last else 0)
            if self.option_moves is None:
                self.option_moves = self.moves_with_options()
        floats = [name for name, each in self.tape.outputs.items() if is_continuous(each.dtype)]
        self.variances = {n: self.spread.variance(n).clamp_(max=_UNBOUNDED**2) for n in floats}
        if thoroughly or self.precision.rearranged:
            self._allow_for_gates()
        if self.precision.rearranged:
            self.variances = {
                name: rearranged.pooled(each) for name, each in self.variances.items()
            }

    def _allow_for_gates(self) -> None:
        """The usual formula for a gate's gradient sums terms along time. Their errors of f32
        arithmetic add up. Of a product's coarser errors, most cancel between neighbouring terms,
        and only a last rounding of each term adds up."""
        outputs, u = self.tape.outputs, self.precision.operand_roundoff / 2
        for gate in (n for n in rearranged.gates_of(self.tape) if "d_" + n in self.variances):
            time = rearranged.length_of_time(gate, self.tape)
            terms = {
                name: each + time * (u * outputs[name].value).square() / 3
                if u > 0
                else time * self.spread.mirrored_variance(name)
                for name, each in self.variances.items()
            }
            least = rearranged.variance_of_terms(gate, self.tape, terms)
            self.variances["d_" + gate].clamp_(min=min(least, _UNBOUNDED))

    def _estimate(self, name: str, trust: float) -> Expected:
        """`trust` multiplies the standard deviation."""
        value, got, jumps = self.tape.outputs[name].value, self.got.get(name), self.jumps
        if name not in self.variances:
            # An element of an integer, boolean or FP8 output may lie in the range of the reruns'.
            alternative = None
            if got is not None:
                moved = difference(got.double(), value)
                is_accepted = (moved >= jumps.least[name]) & (moved <= jumps.most[name])
                alternative = torch.where(is_accepted, got.double(), value)
            return Expected(value, None, jumps.size(name), alternative, exact=True)
        variance, drift = self.variances[name], (self.option_moves or {}).get(name)
        if jumps.count > 0:
            tail = (jumps.widest[name] - _USUAL_WIDEST * GAIN * variance.sqrt()).clamp_(min=0)
            own = _JUMP_MARGIN * jumps.size(name) + tail * (jumps.count >= 12)
            drift = (own if drift is None else own + drift).clamp_(max=_UNBOUNDED)
        alternative = None
        if got is not None and variance.numel() > 0 and variance.max() >= _LOST:
            alternative = torch.where(variance >= _LOST, got.double(), value)
        return Expected(value, variance if trust == 1 else variance * trust**2, drift, alternative)

    def _verdict(self, name: str, stage: _Stage) -> _Verdict:
        got, estimate = self.got[name], self._estimate(name, stage.trust)
        ratio, wrong = _core.judge_output(estimate.for_judge(got), estimate.exact)
        if ratio <= 1:
            return _Verdict.RIGHT
        is_wide = wrong >= max(_MANY_WRONG, got.numel() / _MANY_WRONG)
        gross = stage.widely_gross if is_wide else _GROSS if stage.amplified else math.inf
        return _Verdict.GROSS if ratio > gross else _Verdict.WRONG

    def _faults(self, stage: _Stage) -> set[_Verdict]:
        """The verdicts on those of the kernel's outputs that are not right."""
        return {self._verdict(name, stage) for name in self.got} - {_Verdict.RIGHT}

    def _has_statistics(self, name: str) -> bool:
        """Bias and spread are judged in 16-bit outputs. An f32 output's errors are those of the
        kernel's own algorithm, and the reruns measure those of the function's."""
        if (
            name not in self.got
            or name not in self.variances
            or not is_narrow(self.got[name].dtype)
        ):
            return False
        inputs = {n: self.tape.sources[slot] for n, slot in self.tape.inputs.items()}
        return _core.looks_random(all_to_bits(inputs))

    def _is_skewed(self) -> bool:
        return any(
            _core.is_skewed(self._estimate(name, 1).for_judge(got)) and self._has_statistics(name)
            for name, got in self.got.items()
            if is_narrow(got.dtype) and name in self.variances
        )

    def _is_linear(self) -> bool:
        """Whether the errors are mostly small beside the values, so that they have no long tail."""
        return all(
            each.sum() <= 1e-3 * self.tape.outputs[name].value.square().sum()
            for name, each in self.variances.items()
            if name in self.got
        )

    def _is_clear_at(self, stage: _Stage) -> bool:
        """Makes the stage's reruns, and says whether later ones could not change the verdict."""
        is_thorough = self.spread.mirrored_count > 0
        self._extend_to(stage, thoroughly=is_thorough)
        faults = self._faults(stage)
        # A tie or a long tail may explain even a gross error, and early stages can miss those.
        may_fail = not self.jumps.doubtful and self._is_linear()
        # The costlier estimates wait until a fault persists, or is about to be reported.
        is_due = stage.amplified > 0 or (may_fail and _Verdict.GROSS in faults)
        if faults and is_due and not is_thorough:
            self._extend_to(stage, thoroughly=True)
            faults = self._faults(stage)
        if not faults:
            return not self._is_skewed()
        # An early stage would also report an output that is merely wrong, and perhaps falsely.
        is_fair = stage.amplified > 0 or _Verdict.WRONG not in faults
        return may_fail and is_fair and _Verdict.GROSS in faults

    def _refine(self) -> _Stage:
        """Reruns until the verdict is clear, and returns the stage at which it was."""
        for stage in _STAGES if self.got else ():
            if stage.reruns <= self.last.reruns and self._is_clear_at(stage):
                return stage
        self._extend_to(self.last, thoroughly=True)
        if self.jumps.doubtful:
            self._settle_ties()
        return self.last

    def _settle_ties(self) -> None:
        """Among many ties, the reruns so far may have missed the choices that the kernel made. So
        while it is wrong only in elements that hang on a tie, more choices are tried."""
        trust, outputs = self.last.trust, self.tape.outputs
        while not self.got or self._faults(self.last):
            allowances = {
                name: self._estimate(name, trust).allowance(self.got.get(name, output).dtype)
                for name, output in outputs.items()
            }
            is_plainly_wrong = any(
                ((got.double() - outputs[name].value).abs() > allowances[name])[
                    self.jumps.size(name) == 0
                ].any()
                for name, got in self.got.items()
            )
            if is_plainly_wrong or not self.got or self.jumps.count >= _MOST_AMPLIFIED:
                return self.jumps.widen_where_unsettled(allowances)
            self.jumps.extend_to(2 * self.jumps.count)

    def _undecided(self, name: str, estimate: Expected) -> int:
        value, variance = estimate.value, estimate.variance
        if variance is None:
            return int(
                ((self.jumps.size(name) > 0) | (value != self.first_outputs[name].value)).sum()
            )
        is_undecided = variance >= _LOST
        if self.jumps.count > 0:
            is_undecided |= (
                self.jumps.size(name) > DEVIATIONS * variance.sqrt() + 1e-9 * value.abs()
            )
        return int(is_undecided.sum())

    def expected(self) -> dict[str, Expected]:
        stage, expected = self._refine(), {}
        for name, output in self.tape.outputs.items():
            estimate = self._estimate(name, max(stage.trust, 1))
            # The median of many elements' rough estimates is near the truth. That of few is not.
            roughness = (self.last.trust / stage.trust) ** (2 if output.value.numel() < 16 else 1)
            expected[name] = estimate._replace(
                rounds_independently=self._has_statistics(name),
                undecided=self._undecided(name, estimate),
                roughness=roughness,
            )
        return expected

    def _shared_error(self, name: str, rerun: Tensor) -> float:
        """The relative error that a rerun's elements have in common, by weighted least squares."""
        output = self.tape.outputs[name]
        weights = output.value / (
            self.variances[name] + (roundoff_of(output.dtype) * output.value) ** 2 / 3
        )
        shared, whole = (
            float((weights * each).nan_to_num_(0, 0, 0).sum())
            for each in (difference(rerun, output.value), output.value)
        )
        return abs(shared) / whole if whole > 0 else 0

    def systematic(self) -> dict[str, Expected]:
        """The errors that may bias a whole output: those of f32 arithmetic, which depend on the
        algorithm, and the part of the 16-bit roundings that all elements share."""
        self._extend_to(_STAGES[-2], thoroughly=True)
        squares = dict.fromkeys(self.variances, 0.0)
        for seed in range(_SHARED_RERUNS):
            for name, value in Rerun(seed, lined_up=True).run(self.tape, self.bounds).items():
                squares[name] += self._shared_error(name, value) ** 2 / _SHARED_RERUNS
        as_written = Rerun(0, lined_up=True)
        as_written.stretch = 1
        expected = {name: Expected.of(each) for name, each in self.tape.outputs.items()}
        for name, value in as_written.run(self.tape, self.bounds).items():
            size, drift = (
                expected[name].value.abs().nan_to_num_(0, 0),
                self._estimate(name, 1).drift,
            )
            expected[name] = expected[name]._replace(
                variance=self.spread.mirrored_variance(name) + squares[name] * size.square(),
                drift=self._shared_error(name, value) * size + (0 if drift is None else drift),
            )
        return expected

    def notes(self) -> list[str]:
        notes = [
            f"kernvet has no rule for {op}, so it guessed its error"
            for op in sorted(self.bounds.unknown)
        ]
        if self.jumps.has_raised:
            notes.append(
                "the reference raised on the other side of some ties, so only one side passes"
            )
        return notes
