"""Which roundings a kernel may make, given the precision that it declares."""

from functools import cache

import torch

from kernvet import _core
from kernvet._arrays import dtype_name
from kernvet._own.tape.aten import is_continuous, is_narrow
from kernvet._own.tape.steps import Step


@cache
def roundoff_of(dtype: torch.dtype) -> float:
    return float(torch.finfo(dtype).eps) / 2


class Precision(_core.Precision):
    """reference/bounds/precision.h has the rules. This applies them to a tape's steps."""

    def __init__(self, presets: str, operands: torch.dtype) -> None:
        """`operands` is the least precise input type; float64 permits only float64 roundings."""
        super().__init__(presets, dtype_name(operands))
        self.operands = operands if is_continuous(operands) else torch.bfloat16

    def narrow_type(self, step: Step) -> torch.dtype | None:
        """The 16-bit type that a kernel may round the step's result to."""
        if not self.rounds_as_written:
            return None
        if is_narrow(step.dtype):
            return step.dtype
        return self.operands if self.rounds_every_step and is_narrow(self.operands) else None
