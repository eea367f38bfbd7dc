"""Sorts ATen ops by how they round. An op that is in no list is opened into ops that are."""

import enum
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import torch


class Kind(enum.Enum):
    EXACT = enum.auto()  # it moves or selects values, and rounds none
    CAST = enum.auto()
    ELEMENTWISE = enum.auto()
    SUM = enum.auto()
    CHOICE = enum.auto()  # it returns indices, and maybe values, like argmax, topk and max_pool
    DECISION = enum.auto()  # any other op that is discontinuous, like a comparison or floor
    UNKNOWN = enum.auto()


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


UNINITIALIZED = _names("empty empty_like empty_strided empty_permuted new_empty new_empty_strided")
# These read only the shape and type of their tensor.
LIKE = _names("zeros_like ones_like full_like new_zeros new_ones new_full zero") | UNINITIALIZED
_EXACT = LIKE | _names("""
    clone _unsafe_view cat stack flip roll repeat constant_pad_nd reflection_pad1d reflection_pad2d
    reflection_pad3d replication_pad1d replication_pad2d replication_pad3d tril triu diag_embed
    im2col pixel_shuffle pixel_unshuffle index _unsafe_index index_select gather take embedding
    masked_select masked_scatter masked_fill index_fill index_copy scatter where fill copy copy_
    slice_scatter select_scatter diagonal_scatter as_strided_scatter slice_backward select_backward
    diagonal_backward unsafe_split unsafe_split_with_sizes neg abs relu clamp clamp_min clamp_max
    maximum minimum fmax fmin amax amin aminmax max min median nan_to_num zeros ones full eye
    scalar_tensor arange complex _conj_physical _local_scalar_dense upsample_nearest1d
    upsample_nearest2d upsample_nearest3d broadcast_in_dim collapse_view split_dim view_of""")
LIBRARY_FUNCTIONS = _names("""
    tan asin acos atan atan2 sinh cosh asinh acosh atanh hypot erfinv expm1 log1p polar linspace""")
_ELEMENTWISE = LIBRARY_FUNCTIONS | _names("""
    add sub rsub mul div reciprocal sqrt rsqrt pow exp exp2 log log2 log10 tanh sigmoid erf erfc sin
    cos prod cumprod""")

ROW_SUMS = _names("sum mean")
MATRIX_PRODUCTS = _names("mm bmm mv dot")
CONVOLUTIONS = _names("convolution convolution_backward")
PRODUCTS = MATRIX_PRODUCTS | CONVOLUTIONS
AVERAGES = _names("""
    avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d avg_pool2d_backward
    avg_pool3d_backward _adaptive_avg_pool2d_backward _adaptive_avg_pool3d_backward""")
# PyTorch adds each of their terms straight into the result, and so rounds it to the result's type.
SCATTERED_SUMS = frozenset(name for name in AVERAGES if name.endswith("_backward")) | _names("""
    scatter_add index_add index_put _index_put_impl embedding_dense_backward unfold_backward col2im
    max_pool2d_with_indices_backward max_pool3d_with_indices_backward adaptive_max_pool2d_backward
    adaptive_max_pool3d_backward reflection_pad1d_backward reflection_pad2d_backward
    reflection_pad3d_backward replication_pad1d_backward replication_pad2d_backward
    replication_pad3d_backward upsample_nearest1d_backward upsample_nearest2d_backward
    upsample_nearest3d_backward""")
_SUMS = ROW_SUMS | PRODUCTS | AVERAGES | SCATTERED_SUMS | {"cumsum"}

# These choices return indices along one axis.
CHOICES_ALONG = _names("argmax argmin max min topk sort kthvalue median cummax cummin")
_CHOICES = CHOICES_ALONG | _names("""
    max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d""")
ROUNDINGS = _names("floor ceil round trunc sign sgn")
_DECISIONS = ROUNDINGS | _names("""
    eq ne lt le gt ge isnan isinf isposinf isneginf isfinite signbit logical_and logical_or
    logical_xor logical_not any all nonzero count_nonzero searchsorted bucketize""")


@cache
def name_of(op: Any) -> str:
    space, name = op._schema.name.split("::")
    return str(name if space in ("aten", "prims") else f"{space}.{name}")


@cache
def kind_of(op: Any) -> Kind:
    name = name_of(op)
    if name in _CHOICES and (len(op._schema.returns) == 2 or name.startswith("arg")):
        return Kind.CHOICE
    if name == "scatter" and "reduce" in op._overloadname:
        return Kind.UNKNOWN
    if name == "_to_copy":
        return Kind.CAST
    for kind, names in (
        (Kind.EXACT, _EXACT),
        (Kind.ELEMENTWISE, _ELEMENTWISE),
        (Kind.SUM, _SUMS),
        (Kind.DECISION, _DECISIONS),
    ):
        if name in names:
            return kind
    return Kind.EXACT if op.is_view else Kind.UNKNOWN


def argument(op: Any, arguments: Any, keywords: Any, name: str, default: Any = None) -> Any:
    """Finds an argument by its name in the op's schema, however it was passed."""
    for place, each in enumerate(op._schema.arguments):
        if each.name == name:
            if place < len(arguments):
                return arguments[place]
            return keywords.get(name, each.default_value if each.has_default_value() else default)
    return default


def is_continuous(dtype: torch.dtype) -> bool:
    """Whether the tape holds this type in float64. FP8 is treated like an integer instead: a cast
    to it is part of the function's meaning, and not a rounding error."""
    return bool(dtype.is_complex or (dtype.is_floating_point and dtype.itemsize > 1))


def is_narrow(dtype: torch.dtype) -> bool:
    return dtype in (torch.float16, torch.bfloat16)


def terms_of_product(name: str, arguments: Sequence[Any]) -> int:
    """The most terms that one output element of a matrix product or a convolution sums."""
    if name in MATRIX_PRODUCTS:
        return int(arguments[0].shape[-1])
    weight, is_transposed, groups = arguments[1], arguments[6], arguments[8]
    channels = weight.shape[0] // groups if is_transposed else weight.shape[1]
    return int(channels * math.prod(weight.shape[2:]))
