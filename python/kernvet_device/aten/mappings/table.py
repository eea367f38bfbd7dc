"""Collects the mappings, and registers them with PyTorch."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

_mappings: dict[str, Callable[..., Any]] = {}
_library = torch.library.Library("kernvet_host", "DEF")


def maps(*names: str) -> Callable[[Function], Function]:
    """Makes a function the mapping of these overloads. It need not handle an `out` argument."""

    def add(function: Function) -> Function:
        _mappings.update(dict.fromkeys(names, function))
        return function

    return add


def define_host_ops() -> dict[str, str]:
    """Defines an op for each mapping. Returns those ops' names, by the overloads they stand for."""
    host_names = {}
    for full_name, function in _mappings.items():
        name, _, overload = full_name.partition(".")
        if not torch._C._dispatch_has_kernel(f"aten::{full_name}"):
            continue  # This release of PyTorch does not have the op.
        _library.define(str(torch._C._get_schema(f"aten::{name}", overload)).removeprefix("aten::"))
        _library.impl(full_name, as_kernel(function), "CPU")
        host_names[f"aten::{full_name}"] = f"kernvet_host::{name}"
    return host_names


def as_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Hides a function from torch.compile and from modes such as `torch.set_default_device`."""

    def kernel(*arguments: Any, out: torch.Tensor | None = None, **options: Any) -> Any:
        with torch._C.DisableTorchFunction():
            result = function(*arguments, **options)
            if out is None:
                return result
            if out.dtype != result.dtype:
                raise RuntimeError(f"Expected out to have dtype {result.dtype}, not {out.dtype}")
            return out.resize_(result.shape).copy_(result)

    # torch.compiler.disable would do the same, but it takes seconds to import.
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(kernel.__code__, frames._FrameExecStrategy(skip, skip))
    return kernel


def next_seed() -> int:
    """Draws a seed from the default CUDA generator, for an op that takes no generator."""
    return int(torch.empty((), dtype=torch.int64, device="cuda").random_())


def kept_by_dropout(like: torch.Tensor, probability: float, seed: int) -> torch.Tensor:
    """A mask in which each element is false with the given probability."""
    mask = torch.empty_like(like, dtype=torch.bool)
    return mask.bernoulli_(1 - probability, generator=torch.Generator().manual_seed(seed))
