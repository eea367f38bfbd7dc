"""The fused RMSNorm, and cuDNN's batch normalization. 16-bit operands arrive widened to f32."""

from typing import Any

import torch
from torch import Tensor

from kernvet_device.aten.mappings.table import maps

aten = torch.ops.aten


@maps("_fused_rms_norm")
def rms_norm(
    x: Tensor, shape: list[int], weight: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor]:
    axes = list(range(-len(shape), 0))
    eps = torch.finfo(x.dtype).eps if eps is None else eps
    x = x.contiguous()
    rstd = (x.square().mean(axes, keepdim=True) + eps).rsqrt()
    return x * rstd if weight is None else x * rstd * weight, rstd


@maps("_fused_rms_norm_backward")
def rms_norm_backward(
    d_out: Tensor,
    x: Tensor,
    shape: list[int],
    rstd: Tensor,
    weight: Tensor | None,
    wanted: list[bool],
) -> tuple[Tensor | None, Tensor | None]:
    axes = list(range(-len(shape), 0))
    d_out, normed = d_out.contiguous(), x.contiguous() * rstd
    d_normed = d_out if weight is None else d_out * weight
    d_x = (d_normed - normed * (d_normed * normed).mean(axes, keepdim=True)) * rstd
    return d_x if wanted[0] else None, (d_out * normed).sum_to_size(shape) if wanted[1] else None


@maps("cudnn_batch_norm")
def batch_norm(*arguments: Any) -> tuple[Tensor, ...]:
    return *aten.native_batch_norm(*arguments), torch.empty(0, dtype=torch.uint8)


@maps("cudnn_batch_norm_backward")
def batch_norm_backward(x: Tensor, d_out: Tensor, *others: Any) -> Any:
    *weight_and_statistics, eps, _reserve = others
    return aten.native_batch_norm_backward(d_out, x, *weight_and_statistics, True, eps, [True] * 3)
