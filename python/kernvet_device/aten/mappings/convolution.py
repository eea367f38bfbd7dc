"""Convolutions. Their results get the layout that cuDNN gives, which compiled code asserts."""

from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format

from kernvet_device.aten.mappings.table import maps


def _has_channels_last(x: Tensor, weight: Tensor) -> bool:
    if x.dtype == torch.float64 or not torch._C._get_cudnn_enabled():
        return False
    # PyTorch makes a 1-D convolution's input contiguous, and then treats it as a 2-D one.
    deciding = [weight.unsqueeze(2)] if weight.dim() == 3 else [x, weight]
    return any(suggest_memory_format(each) != torch.contiguous_format for each in deciding)


def _laid_out(result: Tensor | None, channels_last: bool) -> Tensor | None:
    if result is None:
        return None
    if channels_last:
        return result.movedim(1, -1).contiguous().movedim(-1, 1)
    return result.contiguous()


@maps("convolution")
def convolution(x: Tensor, weight: Tensor, *others: Any) -> Tensor | None:
    return _laid_out(torch.convolution(x, weight, *others), _has_channels_last(x, weight))


@maps("convolution_backward")
def convolution_backward(d_out: Tensor, x: Tensor, weight: Tensor, *others: Any) -> tuple[Any, ...]:
    d_x, d_weight, d_bias = torch.ops.aten.convolution_backward(d_out, x, weight, *others)
    channels_last = _has_channels_last(x, weight)
    return _laid_out(d_x, channels_last), _laid_out(d_weight, channels_last), d_bias
