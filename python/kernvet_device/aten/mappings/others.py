"""Dropout, softmax, histograms, and the remaining ops that would call cuDNN."""

from typing import Any

import torch
from torch import Tensor

from kernvet_device.aten.mappings.table import kept_by_dropout, maps, next_seed

aten = torch.ops.aten


@maps("native_dropout")
def dropout(x: Tensor, probability: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """The CPU kernel would draw from the CPU's generator."""
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = kept_by_dropout(x, probability, next_seed())
    return x * kept * (0.0 if probability == 1 else 1 / (1 - probability)), kept


def _map_softmax(name: str) -> None:
    """On a GPU, these ops can take f16 scores and give f32 weights."""

    @maps(name, f"{name}.out")
    def forward(x: Tensor, axis: int, half_to_float: bool) -> Tensor:
        result = getattr(aten, name)(_at_least_f32(x), axis, False)
        return result if half_to_float else result.to(x.dtype)

    @maps(f"{name}_backward_data", f"{name}_backward_data.out")
    def backward(
        d_out: Tensor, out: Tensor, axis: int, dtype: torch.dtype, grad_input: Tensor | None = None
    ) -> Tensor:
        d_out, out = _at_least_f32(d_out), _at_least_f32(out)
        d_x = getattr(aten, f"{name}_backward_data")(d_out, out, axis, out.dtype).to(dtype)
        return d_x if grad_input is None else grad_input.resize_(d_x.shape).copy_(d_x)


def _at_least_f32(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


_map_softmax("_softmax")
_map_softmax("_log_softmax")


@maps("histc", "histc.out")
def histogram(x: Tensor, bins: int = 100, low: float = 0, high: float = 0) -> Tensor:
    """The CPU kernel takes no integers, which is how mixtures of experts count their tokens."""
    return torch.histc(x if x.is_floating_point() else x.double(), bins, low, high).to(x.dtype)


@maps("_use_cudnn_ctc_loss", "_use_cudnn_ctc_loss.Tensor")
@maps("_use_miopen_ctc_loss", "_use_miopen_ctc_loss.Tensor")
def use_library_ctc_loss(*_: Any) -> bool:
    return False


# cuDNN's sampler is bilinear (mode 0), pads with zeros (mode 0), and aligns corners.
@maps("cudnn_grid_sampler")
def grid_sampler(x: Tensor, grid: Tensor) -> Tensor:
    return aten.grid_sampler_2d(x, grid, 0, 0, True)


@maps("cudnn_grid_sampler_backward")
def grid_sampler_backward(x: Tensor, grid: Tensor, d_out: Tensor) -> Any:
    return aten.grid_sampler_2d_backward(d_out, x, grid, 0, 0, True, [True, True])
