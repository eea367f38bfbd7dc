"""Which roundings a kernel may make, given the precision that it declares."""

from functools import cache
from typing import NamedTuple

import torch

from kernvet._own.tape.aten import is_narrow
from kernvet._own.tape.steps import Step

FLUSHED_BELOW = 2.0**-120  # a kernel may flush smaller values to zero


@cache
def roundoff_of(dtype: torch.dtype) -> float:
    return float(torch.finfo(dtype).eps) / 2


class Precision(NamedTuple):
    presets: tuple[str, ...]
    operands: torch.dtype  # the least precise input type; float64 permits only float64 roundings

    @property
    def roundoff(self) -> float:
        """The unit roundoff of one operation. That of float64 is doubled, since the reference then
        rounds as much as the kernel does."""
        return 2.0**-52 if self.operands == torch.float64 else 2.0**-24

    @property
    def rounds_steps(self) -> bool:
        """Whether intermediate results may be rounded to 16 bits."""
        return "f32" not in self.presets and self.operands != torch.float64

    @property
    def truncates(self) -> bool:
        """Whether matrix products may use an accumulator that truncates, as tensor cores do."""
        declared = {"truncating_sums", "tf32", "fp8_sums"}.intersection(self.presets)
        return bool(declared) or (self.rounds_steps and self.operands.itemsize < 4)

    def narrow_type(self, step: Step) -> torch.dtype | None:
        """The 16-bit type that a kernel may round the step's result to."""
        if not self.rounds_steps:
            return None
        if is_narrow(step.dtype):
            return step.dtype
        return self.operands if "eager" in self.presets and is_narrow(self.operands) else None
