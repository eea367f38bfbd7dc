"""Watches a recording for reasons not to judge a kernel on it: range, or too little memory."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kernvet import _core
from kernvet._arrays import dtype_name
from kernvet._own.tape.aten import Kind, is_continuous, is_narrow
from kernvet._own.tape.steps import Step, Tape

_BYTES_PER_ELEMENT = 48  # for each element of a step's result: its value, bounds and rerun
_HEADROOM = 0.98  # so near to the type's largest value, a sound kernel's error may overflow


def refuse_if_too_large(elements: float) -> None:
    needed, usable = _BYTES_PER_ELEMENT * elements, _core.usable_bytes()
    if needed > usable:
        raise _core.Unsupported(
            f"the reference needs at least {needed / 1e9:,.1f} GB of memory, and "
            f"{usable / 1e9:.1f} GB is usable"
        )


def _is_float(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.float64 and value.numel() > 0


def _passes(x: Tensor, limit: float) -> bool:
    return bool((x.abs().nan_to_num_(0, 0) > limit).any())


def _is_lost_to_underflow(step: Step, arguments: list[Any], result: Tensor) -> bool:
    """Whether a product of many factors fell out of float64's range, and should have grown back."""
    if step.name not in ("prod", "cumprod"):
        return False
    add = torch.sum if step.name == "prod" else torch.cumsum
    logarithm = add(arguments[0].double().abs().log(), *arguments[1:])
    matters = logarithm > math.log(torch.finfo(torch.float32).tiny)
    return bool(
        (matters & ((logarithm - result.abs().log()).abs() > 1e-6) & result.isfinite()).any()
    )


class Fitness:
    def __init__(self) -> None:
        self.out_of_range = ""
        # Only an infinity that arithmetic made is a problem. One that a mask wrote is intended.
        self.made_infinite = self.divides_by_zero = False
        self.elements, self.next_check = 0, 2**22

    def __call__(self, step: Step, arguments: list[Any], results: Sequence[Any]) -> None:
        result: Any = results[0] if results else None
        if not _is_float(result) or (step.kind is Kind.EXACT and result._is_view()):
            return
        self.elements += result.numel()
        if self.elements > self.next_check:
            self.next_check += self.elements // 8
            refuse_if_too_large(self.elements)
        # An opened op, such as softplus, may overflow in a branch whose result it then discards.
        is_inner = step.is_fused and not is_narrow(step.dtype)
        if step.kind in (Kind.EXACT, Kind.CHOICE, Kind.DECISION) or self.out_of_range:
            return
        if _is_lost_to_underflow(step, arguments, result):
            self.out_of_range = "the reference underflows float64 on the way"
        limit = _HEADROOM * torch.finfo(step.dtype).max
        least, most = torch.aminmax(result)
        if -limit <= float(least) and float(most) <= limit:
            return
        operands = list(filter(_is_float, arguments))
        if all(each.isfinite().all() for each in operands) and result.isinf().any():
            self.made_infinite = True
        if step.is_backward and step.name == "div" and not operands[-1].all():
            self.divides_by_zero = True
        if not is_inner and _passes(result, limit) and not any(_passes(x, limit) for x in operands):
            self.out_of_range = f"the reference overflows {dtype_name(step.dtype)} on the way"

    def objection_to(self, tape: Tape) -> str:
        """Says why no kernel can be judged on this tape, or returns "" if one can."""
        for output in tape.outputs.values():
            value = output.value
            if not value.sum().isfinite() and (value.isnan().any() or self.made_infinite):
                return "the float64 reference is not finite"
            if is_continuous(output.dtype) and _passes(value, torch.finfo(output.dtype).max):
                return f"the reference overflows {dtype_name(output.dtype)}"
        return self.out_of_range
