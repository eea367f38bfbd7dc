"""How far a sound kernel's result of one elementwise step may be off, on exact operands."""

import math
from typing import Any

import torch
from torch import Tensor

from kernvet._own.allowance.precision import Precision
from kernvet._own.tape import aten as ops
from kernvet._own.tape.steps import Step

# The errors that GPUs document for their fast instructions. Both are in unit roundoffs.
_TWO_ULP = 4
_SINE_ERROR = 6  # absolute
# A function such as exp seldom errs by as much as its documented bound, so its standard deviation
# is taken as a third of the bound. A uniform error within ±bound/√3 has that deviation.
_OF_A_FUNCTION = 1 / math.sqrt(3)


def addends_of(step: Step, arguments: list[Any]) -> tuple[Any, Any]:
    """The magnitudes of the two terms of an add, sub or rsub, with `alpha` applied."""
    alpha = abs(ops.argument(step.op, arguments, step.keywords, "alpha", 1))
    first, second = (
        (each if each.is_complex() else each.double()).abs()
        if isinstance(each, Tensor)
        else torch.tensor(abs(each), dtype=torch.float64)
        for each in arguments[:2]
    )
    if alpha == 1:
        return first, second
    return (first * alpha, second) if step.name == "rsub" else (first, second * alpha)


def _of_function(step: Step, arguments: list[Any], size: Tensor, precision: Precision) -> Tensor:
    """The error bound of a function such as exp or log, in unit roundoffs."""
    name, x = step.name, arguments[0]
    of_tanh = precision.tanh_error / precision.roundoff
    if name == "exp":  # a kernel computes exp2(x·log2(e)), and that product is rounded
        return size * (2 * x.abs() + _TWO_ULP)
    if name == "sigmoid":
        bound = size * ((1 - size) * (2 * x.abs() + _TWO_ULP) + 1 + _TWO_ULP)
        return bound + (of_tanh + _TWO_ULP) / 2 if precision.sigmoid_by_tanh else bound
    if name == "tanh":
        return of_tanh * size + _TWO_ULP
    # Inside a fused op, such as softplus or elu, a kernel may take log(1 + x) or exp(x) - 1.
    if name in ("log", "log2", "log10", "erf") or (step.is_fused and name in ("log1p", "expm1")):
        return _TWO_ULP * (size + 1)
    if name == "erfc":
        return size * (4 * x.square() + 2 * _TWO_ULP)
    if name in ("sin", "cos"):
        return _SINE_ERROR + 2 * x.abs()
    if name == "pow":
        power = arguments[1]
        if isinstance(power, int | float) and abs(power) <= 4 and 2 * power == round(2 * power):
            return size * (abs(power) + (0 if power in (1, 2, 3, 4) else _TWO_ULP))
        return size * (2 * size.log().abs() + 2 * _TWO_ULP)  # as exp(power·log x)
    if name in ("prod", "cumprod"):
        rows = max(size.numel(), 1)
        factors = x.numel() / rows if name == "prod" else torch.atleast_1d(x).shape[arguments[1]]
        return size * min(factors, 6 * math.sqrt(factors))
    return size * (2 * _TWO_ULP if name in ops.LIBRARY_FUNCTIONS else _TWO_ULP)


def amplitude_of(step: Step, arguments: list[Any], size: Tensor, precision: Precision) -> Tensor:
    """The step's error counts as uniform within ± the result. `size` is |the step's result|."""
    u = precision.roundoff
    if step.name == "mul":
        return u * size
    if step.name in ("add", "sub", "rsub"):
        # A fused kernel may round either term instead of the sum, even where the other is 0, as it
        # does if it computes (x + b / c) · c for x·c + b.
        first, second = addends_of(step, arguments)
        rounded = (first + second).mul_(u)
        # Autograd's own additions are plain, so they are never off by more than the smaller term.
        return rounded.clamp_(max=first).clamp_(max=second) if step.is_backward else rounded
    return _OF_A_FUNCTION * u * _of_function(step, arguments, size, precision)
