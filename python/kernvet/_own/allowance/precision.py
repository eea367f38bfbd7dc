"""The roundings that a kernel of a user's own op admits to."""

from functools import cache
from typing import NamedTuple

import torch

from kernvet._own.tape.aten import is_narrow
from kernvet._own.tape.steps import Step

FLUSHED_BELOW = 2.0**-120


@cache
def roundoff_of(dtype: torch.dtype) -> float:
    return float(torch.finfo(dtype).eps) / 2


class Precision(NamedTuple):
    presets: tuple[str, ...]
    operands: torch.dtype  # the coarsest of the inputs' types; float64 holds a kernel to that

    @property
    def roundoff(self) -> float:
        """Of one operation. In float64 the reference rounds as much as the kernel does."""
        return 2.0**-52 if self.operands == torch.float64 else 2.0**-24

    @property
    def rounds_steps(self) -> bool:
        return "f32" not in self.presets and self.operands != torch.float64

    @property
    def truncates(self) -> bool:
        """Whether products are summed as on tensor cores."""
        declared = {"truncating_sums", "tf32", "fp8_sums"}.intersection(self.presets)
        return bool(declared) or (self.rounds_steps and self.operands.itemsize < 4)

    def narrow_type(self, step: Step) -> torch.dtype | None:
        """The 16-bit type that a kernel may round the step's result to."""
        if not self.rounds_steps:
            return None
        if is_narrow(step.dtype):
            return step.dtype
        return self.operands if "eager" in self.presets and is_narrow(self.operands) else None
