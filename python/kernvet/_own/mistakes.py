"""Wrong formulas that are close enough to the right ones to pass for rounding errors."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as functional
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kernvet._own.runs import Call
from kernvet._own.tape.steps import Tape

Swap = Callable[..., Any]  # it takes the right function, and then that function's arguments


def _other_gelu(gelu: Any, x: Tensor, approximate: str = "none") -> Any:
    return gelu(x, approximate="tanh" if approximate == "none" else "none")


def _erf_by_tanh(_: Any, x: Tensor) -> Tensor:
    return torch.tanh(2 / math.sqrt(math.pi) * (x + 2 * 0.044715 * x**3))


def _other_divisor(spread: Any, x: Tensor, dim: Any = None, *rest: Any, **named: Any) -> Any:
    named |= dict(zip(("unbiased", "keepdim"), rest, strict=False))
    correction = named.pop("correction", named.pop("unbiased", 1))
    return spread(x, dim, correction=int(not correction), **named)


def _unbiased_layer_norm(
    _: Any, x: Tensor, shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    dims = list(range(-len(shape), 0))
    variance, mean = torch.var_mean(x, dims, correction=int(math.prod(shape) > 1), keepdim=True)
    normed = (x - mean) * torch.rsqrt(variance + eps) * (1 if weight is None else weight)
    return normed if bias is None else normed + bias


_SPREADS = torch.var, Tensor.var, torch.std, Tensor.std, torch.var_mean, torch.std_mean
_DIVISORS: dict[Any, Swap] = dict.fromkeys(_SPREADS, _other_divisor)
_DIVISORS[functional.layer_norm] = _unbiased_layer_norm
_GELUS: dict[Any, Swap] = dict.fromkeys((torch.erf, Tensor.erf), _erf_by_tanh)
_GELUS[functional.gelu] = _other_gelu
_MISTAKES = {
    "other GELU": (
        "GELU's tanh form is taken for its erf form, or the reverse",
        _GELUS,
    ),
    "other divisor": (
        "the variance is divided by n - 1 for n, or the reverse",
        _DIVISORS,
    ),
}


class _Swapping(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, swaps: Mapping[Any, Swap]) -> None:
        super().__init__()
        self.swaps, self.has_swapped = swaps, False

    def __torch_function__(
        self, function: Any, _: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        if function not in self.swaps:
            return function(*arguments, **(named or {}))
        self.has_swapped = True
        return self.swaps[function](function, *arguments, **(named or {}))


def mistakes_in(call: Call, names: list[str]) -> Iterator[tuple[str, str, Tape]]:
    """Yields each of these mistakes that the function gives room for, with its explanation and the
    tape of a function that makes it."""
    for name in names:
        explanation, swaps = _MISTAKES[name]
        mode = _Swapping(swaps)
        try:
            tape = call.record(mode)
        except TypeError:  # the function spells its arguments in a way that the swap does not know
            continue
        if mode.has_swapped:
            yield name, explanation, tape


def possible_in(call: Call) -> list[str]:
    return [name for name, *_ in mistakes_in(call, list(_MISTAKES))]
