"""Matrix products with a result type of their own, and scaled products of 8-bit matrices."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kernvet_device.aten.mappings.table import maps
from kernvet_device.library import refuse

SCALED_BLOCK = 128


def _map_with_result_type(name: str, product: Callable[..., Tensor]) -> None:
    @maps(f"{name}.dtype", f"{name}.dtype_out")
    def with_result_type(*arguments: Any, **factors: Any) -> Tensor:
        *operands, result_type = arguments
        a, b = operands[-2:]
        if a.dtype != b.dtype:
            raise RuntimeError(f"{name}: the matrices have dtypes {a.dtype} and {b.dtype}")
        may_widen = a.dtype in (torch.float16, torch.bfloat16)
        if result_type != a.dtype and not (may_widen and result_type == torch.float32):
            raise RuntimeError(
                "out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs"
            )
        widened = [operand.float() if may_widen else operand for operand in operands]
        return product(*widened, **factors).to(result_type)


for _name in ("mm", "bmm", "addmm", "baddbmm"):
    _map_with_result_type(_name, getattr(torch, _name))


@maps("_scaled_mm", "_scaled_mm.out")
def scaled_mm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    if torch.cuda.get_device_capability() < (8, 9):
        raise RuntimeError(
            "torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 or "
            "8.9"
        )
    if a.stride(1) != 1 or b.stride(0) != 1:
        raise RuntimeError("_scaled_mm multiplies only a row-major by a column-major matrix")
    if b.size(0) % 16 or b.size(1) % 16:
        raise RuntimeError(f"mat2 shape {tuple(b.shape)} must be divisible by 16")
    out_dtype = out_dtype or a.dtype
    if out_dtype.itemsize == 1 and scale_result is not None:
        refuse("aten::_scaled_mm with a scaled 8-bit result")
    product = _dequantized(a, scale_a) @ _dequantized(b, scale_b)
    if bias is not None:
        product += bias
    if out_dtype.itemsize == 1:
        product.clamp_(torch.finfo(out_dtype).min, torch.finfo(out_dtype).max)
    return product.to(out_dtype)


def _dequantized(matrix: Tensor, scale: Tensor) -> Tensor:
    """Applies f32 scales that cover, along each axis, all of it, one element, or one block."""
    if scale.dtype != torch.float32:
        refuse(f"aten::_scaled_mm with scales of type {scale.dtype}")
    if scale.numel() == 1:
        return matrix.float() * scale.reshape(())
    if scale.dim() != 2:
        raise RuntimeError("Invalid scaling configuration: scales must have 1 element or 2 axes")
    for axis, size in enumerate(matrix.shape):
        if scale.size(axis) in (1, size):
            continue
        if scale.size(axis) != -(-size // SCALED_BLOCK):
            raise RuntimeError(
                f"Invalid scaling configuration: scales of shape {tuple(scale.shape)} for a "
                f"matrix of shape {tuple(matrix.shape)}"
            )
        scale = scale.repeat_interleave(SCALED_BLOCK, axis).narrow(axis, 0, size)
    return matrix.float() * scale


@maps("_scaled_mm_v2", "_scaled_mm_v2.out")
def scaled_mm_by_recipe(
    a: Tensor,
    b: Tensor,
    scales_a: list[Tensor],
    recipes_a: list[int],
    swizzles_a: list[int],
    scales_b: list[Tensor],
    recipes_b: list[int],
    swizzles_b: list[int],
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
    contraction_dim: list[int] | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    kinds = torch._C._ScalingType
    if not {*recipes_a, *recipes_b} <= {kinds.TensorWise.value, kinds.RowWise.value}:
        refuse("aten::_scaled_mm_v2 with scales for blocks")
    if contraction_dim:
        refuse("aten::_scaled_mm_v2 with a contraction_dim")
    return scaled_mm(a, b, scales_a[0], scales_b[0], bias, None, out_dtype)
