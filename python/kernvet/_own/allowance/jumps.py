"""Allows for results that jump: a tiny error can flip a comparison, an argmax or a floor.

Near such a tie or threshold, either result is sound. Reruns with enlarged errors find the elements
that can flip. The function is then evaluated exactly with those flips forced, to see how far each
output moves.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from kernvet._own.allowance.bounds import Bounds
from kernvet._own.allowance.reruns import Rerun, difference
from kernvet._own.tape import aten as ops
from kernvet._own.tape.aten import Kind
from kernvet._own.tape.steps import Override, Step, Tape, results_of

# With errors this many times too large, a few dozen reruns flip all that a sound kernel could.
GAIN = 4
DEVIATIONS = 6  # by which a value may be off; see reference/bounds/expected.h
_FIRST_SEED, _FIRST_TRIAL_SEED = 1000, 2000


def _turned(step: Step, arguments: list[Any], keywords: dict[str, Any]) -> Override | None:
    """Evaluates a choice or a decision on perturbed operands, and returns what flipped."""
    assert step.chosen is not None
    result = results_of(step.op(*arguments, **keywords))[-1]
    if result.shape != step.chosen.shape:
        return None
    values, exact = result.double(), step.chosen.double()
    where = (values != exact) & (values == values)
    return Override(step.name, where, values) if where.any() else None


class Jumps:
    """Collects how far each output element moves, down and up, when decisions flip."""

    def __init__(self, tape: Tape, bounds: Bounds, known: Mapping[int, Override]) -> None:
        """`known` holds the choices that were read from the kernel's outputs. They never flip."""
        self.tape, self.bounds, self.known, self.count = tape, bounds, known, 0
        self.doubtful = {step for step in bounds.doubtful if step.number not in known}
        self.has_raised = False  # under some flipped decisions
        zero = torch.zeros([], dtype=torch.float64)
        zeros = {name: zero.expand_as(output.value) for name, output in tape.outputs.items()}
        self.least, self.most = dict(zeros), dict(zeros)
        self.widest = dict(zeros)  # each element's largest error in a rerun, without any flip

    def _run(self, rerun: Rerun, last_wins: bool = False) -> tuple[dict[str, Tensor], ...]:
        """Returns the rerun's outputs, and how far the exact outputs move under the decisions that
        it flipped. `last_wins` gives every tie to the last index, not to a random one."""
        overrides = {}

        def observe(step: Step, arguments: list[Any], keywords: dict[str, Any]) -> None:
            if step not in self.doubtful:
                return
            if step.kind is Kind.CHOICE and not keywords.get("stable"):
                x = arguments[0].clamp(-1e300, 1e300)
                ramp = torch.linspace(-1, 1, x.numel(), dtype=x.dtype).view(x.shape)
                if "min" in step.name:
                    ramp = -ramp
                arguments = [rerun.with_ties_broken(x, ramp if last_wins else None), *arguments[1:]]
            if (override := _turned(step, arguments, keywords)) is not None:
                overrides[step.number] = override

        outputs = rerun.run(self.tape, self.bounds, observe)
        assert self.tape.again is not None
        try:
            other = self.tape.again({**overrides, **self.known}).outputs if overrides else {}
        except (IndexError, ValueError, RuntimeError, AssertionError):
            # Each decision flips on its own, so together they may be impossible for any real input,
            # and make the function raise. Such a rerun adds nothing to the allowance.
            other, self.has_raised = {}, True
        moves = {
            name: difference(other[name].value, output.value).nan_to_num_(0, 0, 0)
            for name, output in self.tape.outputs.items()
            if name in other and other[name].value.shape == output.value.shape
        }
        return outputs, moves

    def extend_to(self, count: int) -> None:
        for i in range(self.count, count):
            outputs, moves = self._run(Rerun(_FIRST_SEED + i, i % 4 == 3, GAIN), last_wins=i == 0)
            for name, value in outputs.items():
                apart = difference(value, self.tape.outputs[name].value).abs_().nan_to_num_(0, 0)
                self.widest[name] = torch.maximum(self.widest[name], apart)
            for name, move in moves.items():
                self.least[name] = torch.minimum(self.least[name], move)
                self.most[name] = torch.maximum(self.most[name], move)
        self.count = max(self.count, count)

    def size(self, name: str) -> Tensor:
        return torch.maximum(self.most[name], -self.least[name])

    def widen_where_unsettled(self, allowances: Mapping[str, Tensor]) -> None:
        """Guards against false alarms where so many values tie that the reruns missed some choices.

        Eight fresh reruns stand in for sound kernels. If one of them exceeds an output's allowance,
        every element of that output is allowed the largest jump seen in any of its elements.
        """
        for i in range(8 if self.doubtful else 0):
            for name, move in self._run(Rerun(_FIRST_TRIAL_SEED + i, i % 2 == 1))[1].items():
                if (move.abs() > allowances[name]).any():
                    widest = torch.maximum(self.size(name), move.abs()).max()
                    self.most[name] = widest.expand_as(move)
                    self.least[name] = -self.most[name]


def _sound_rows(step: Step, theirs: Tensor, tape: Tape, bounds: Bounds) -> Tensor:
    """Marks the rows in which `theirs`, the kernel's indices, are sound: each picks a value that is
    within rounding error of the value that the exact index picks."""
    operands = []

    def observe(each: Step, arguments: list[Any], _: Any) -> None:
        if each is step:
            operands.append(arguments[0].clone())

    for seed in range(25):
        Rerun(seed, seed % 2 == 1, gain=min(seed, 1)).run(
            tape, bounds if seed else Bounds(), observe
        )
    x = operands[0]
    squares = torch.stack([difference(each, x) for each in operands[1:]]).square()
    reach = DEVIATIONS * squares.mean(0).sqrt() + 2.0**-32 * x.abs() + 1e-199
    dim = ops.argument(step.op, step.arguments, step.keywords, "dim")
    assert step.chosen is not None
    ours, shape = step.chosen, step.chosen.shape
    if dim is None or x.ndim == 0:
        x, reach, ours, theirs, dim = x.flatten(), reach.flatten(), ours.view(1), theirs.view(1), 0
    if ours.ndim < x.ndim:
        ours, theirs = ours.unsqueeze(dim), theirs.unsqueeze(dim)
    is_sound = (theirs >= 0) & (theirs < x.shape[dim]) & (theirs == theirs.round())
    theirs = torch.where(is_sound, theirs, 0).long()
    if step.name in ("topk", "sort"):
        is_sound &= (theirs.sort(dim).values.diff(dim=dim) != 0).all(dim, keepdim=True)
    if not ops.argument(step.op, step.arguments, step.keywords, "sorted", True):
        ours, theirs = (
            each.gather(dim, x.gather(dim, each).argsort(dim)) for each in (ours, theirs)
        )
    wanted, got = x.gather(dim, ours), x.gather(dim, theirs)
    is_near = (wanted - got).abs() <= reach.gather(dim, ours) + reach.gather(dim, theirs)
    is_sound &= (is_near & wanted.isfinite() & got.isfinite()) | (wanted == got)
    return is_sound.all(dim, keepdim=True).expand_as(ours).reshape(shape)


def shown_choices(tape: Tape, bounds: Bounds, got: Mapping[str, Tensor]) -> dict[int, Override]:
    """Reads the kernel's own choices from outputs that hold indices, as those of topk do.

    Where such a choice is sound, the reference is made to take it too. The other outputs then need
    no allowance for that choice.
    """
    known = {}
    for step in bounds.doubtful:
        is_along = step.name in ops.CHOICES_ALONG and not step.name.startswith("cum")
        if step.chosen is None or not is_along or step.keywords.get("stable"):
            continue
        for name, output in tape.outputs.items():
            exact = step.chosen.double()
            is_index = not output.dtype.is_floating_point and output.dtype != torch.bool
            if name in got and is_index and torch.equal(output.value.flatten(), exact.flatten()):
                theirs = got[name].reshape(exact.shape)
                where = theirs != exact
                if where.any():
                    where &= _sound_rows(step, theirs, tape, bounds)
                known[step.number] = Override(step.name, where, theirs)
    return known
