"""A fused op hides its sums and cancellations, so it is decomposed ("opened") into plain ops.

PyTorch's own decompositions do most of that. These are the ops for which it has none, or one that
hides what a kernel may round. An opening returns NotImplemented to keep its op whole.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

from kernvet._own.tape.aten import Kind, kind_of

aten, prims = torch.ops.aten, torch.ops.prims


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _moments(x: Tensor, dim: Any, correction: Any, keepdim: bool) -> tuple[Tensor, Tensor]:
    wide = _widened(x)
    mean = wide.mean(dim, keepdim=True)
    centred = wide - mean
    count = x.numel() // max(mean.numel(), 1) - (1 if correction is None else correction)
    variance = (centred * centred).sum(dim, keepdim=keepdim) / max(count, 0)
    return variance, mean.reshape(variance.shape)


def _spread(root: bool, with_mean: bool) -> Callable[..., Any]:
    def opened(x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
        variance, mean = _moments(x, dim, correction, keepdim)
        spread = (variance.sqrt() if root else variance).to(x.dtype)
        return (spread, mean.to(x.dtype)) if with_mean else spread

    return opened


def _vector_norm(
    x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Any:
    """PyTorch's takes |x| if there is one term, where a kernel still takes a power and a root."""
    norm = decomposition_table[aten.linalg_vector_norm.default](x, order, dim, keepdim, dtype=dtype)
    if norm.numel() != x.numel() or order in (0, math.inf, -math.inf):
        return norm
    return ((_widened(norm) ** order) ** (1 / order)).to(norm.dtype)


def _weight_norm_backward(d_out: Tensor, v: Tensor, g: Tensor, norm: Tensor, dim: int) -> Any:
    d_out, unit = _widened(d_out), _widened(v) / norm
    d_g = (d_out * unit).sum_to_size(g.shape)
    return (_widened(g) / norm * (d_out - unit * d_g)).to(v.dtype), d_g.to(g.dtype)


def _with_addend(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def opened(addend: Tensor, a: Tensor, b: Tensor, beta: float = 1, alpha: float = 1) -> Tensor:
        scaled = product(a, b) if alpha == 1 else product(a, b) * alpha
        return scaled if beta == 0 else scaled + (addend if beta == 1 else addend * beta)

    return opened


def _convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> Any:
    if bias is None:
        return NotImplemented
    return aten.convolution(x, weight, None, *rest) + bias.view(-1, *[1] * (weight.ndim - 2))


def _convolution_backward(d_out: Tensor, *rest: Any) -> Any:
    *rest_but_mask, wanted = rest
    if sum(wanted) == 1 and not wanted[2]:
        return NotImplemented
    d_x, d_weight = (
        aten.convolution_backward(d_out, *rest_but_mask, [i == 0, i == 1, False])[i]
        if wanted[i]
        else None
        for i in (0, 1)
    )
    return d_x, d_weight, d_out.sum([0, *range(2, d_out.ndim)]) if wanted[2] else None


def _relu_backward(d_out: Tensor, result: Any, threshold: float) -> Tensor:
    """Compares relu's input with the threshold. Autograd would compare its result, in which a zero
    no longer shows whether a rounding error could have made the input positive."""
    before = result if result.before_relu is None else result.before_relu
    return torch.where(before <= threshold, 0, d_out)


def _divide(a: Tensor, b: Any, rounding_mode: str | None = None) -> Tensor:
    return a / b if rounding_mode is None else getattr(torch, rounding_mode)(a / b)


def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    wide = _widened(x)
    most = wide.amax(dim, keepdim=True).nan_to_num(0, 0, 0)
    return ((wide - most).exp().cumsum(dim).log() + most).to(x.dtype)


def _reread(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.view_as(x) if dtype == x.dtype else NotImplemented


def _scaled_mm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    product = (a.float() @ b.float()) * a_scale * b_scale
    return (product if bias is None else product + bias).to(out_dtype or a.dtype)


def _index_put(x: Tensor, indices: Any, values: Tensor, accumulate: bool = False, *_: Any) -> Any:
    return aten.index_put(x, indices, values, accumulate)


def _scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True
) -> Any:
    if reduce != "sum":
        return NotImplemented
    return (x if include_self else x.scatter(dim, index, 0)).scatter_add(dim, index, source)


_OURS: dict[Any, Callable[..., Any]] = {
    aten.var.correction: _spread(root=False, with_mean=False),
    aten.std.correction: _spread(root=True, with_mean=False),
    aten.var_mean.correction: _spread(root=False, with_mean=True),
    aten.std_mean.correction: _spread(root=True, with_mean=True),
    prims.var.default: _spread(root=False, with_mean=False),
    prims.convert_element_type.default: lambda x, dtype: x.to(dtype, copy=True),
    aten.linalg_vector_norm.default: _vector_norm,
    aten._weight_norm_interface_backward.default: _weight_norm_backward,
    aten.addmm.default: _with_addend(torch.mm),
    aten.addmv.default: _with_addend(torch.mv),
    aten.baddbmm.default: _with_addend(torch.bmm),
    aten.convolution.default: _convolution,
    aten.convolution_backward.default: _convolution_backward,
    aten.threshold_backward.default: _relu_backward,
    aten.div.Tensor_mode: _divide,
    aten.div.Scalar_mode: _divide,
    aten.floor_divide.default: lambda a, b: (a / b).floor(),
    aten.remainder.Tensor: lambda a, b: a - b * (a / b).floor(),
    aten.remainder.Scalar: lambda a, b: a - b * (a / b).floor(),
    aten.fmod.Tensor: lambda a, b: a - b * (a / b).trunc(),
    aten.fmod.Scalar: lambda a, b: a - b * (a / b).trunc(),
    aten.frac.default: lambda a: a - a.trunc(),
    aten.logcumsumexp.default: _logcumsumexp,
    aten.view.dtype: _reread,
    aten._conj.default: aten._conj_physical.default,
    aten._scaled_mm.default: _scaled_mm,
    aten._index_put_impl.default: _index_put,
    aten.scatter_reduce.two: _scatter_reduce,
    aten.log_sigmoid_backward.default: lambda d_out, x, _: d_out * torch.sigmoid(-x),
    aten.ldexp.Tensor: lambda x, power: x * torch.exp2(power.to(x.dtype)),
}


@cache
def opening_of(op: Any) -> Callable[..., Any] | None:
    if op in _OURS:
        return _OURS[op]
    if op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        return op.decompose  # type: ignore[no-any-return]
    return decomposition_table.get(op) if kind_of(op) is Kind.UNKNOWN else None
