"""FlagGems. Most of its kernels replace ops of PyTorch, so the reference is also the kernel."""

import functools
from collections.abc import Mapping
from pkgutil import resolve_name as find
from typing import Any

import torch
from torch.nn import functional

from field.table import FORWARD, Function, Table
from kernvet import Input

TABLE = Table(globals())
AXES = {"x": "A B C", "dim": [-1, 1]}


@functools.cache
def _enable(functions: str) -> None:
    find("flag_gems:only_enable")(include=functions.split())


def _replaces(
    functions: str, reference: Function, settings: Mapping[str, Any] | None = None, **inputs: Any
) -> None:
    """The check is named after the first of the functions that FlagGems is to replace."""

    @functools.wraps(reference)
    def kernel(*arguments: Any, **keywords: Any) -> Any:
        _enable(functions)
        return reference(*arguments, **keywords)

    TABLE.add(f"gems_{functions.split()[0]}", reference, kernel, settings, **inputs)


_replaces("softmax softmax_backward", lambda x, dim: x.softmax(dim), None, **AXES)
_replaces("log_softmax log_softmax_backward", lambda x, dim: x.log_softmax(dim), None, **AXES)
_replaces("sum_dim", lambda x, dim: x.sum(dim), FORWARD, **AXES)
_replaces("mean_dim", lambda x, dim: x.mean(dim), FORWARD, **AXES)
_replaces("amax", lambda x, dim: x.amax(dim), FORWARD, **AXES)
_replaces("argmax", lambda x, dim: x.argmax(dim), FORWARD, **AXES)
_replaces("min_dim", lambda x, dim: x.min(dim).values, FORWARD, **AXES)
_replaces("cumsum", lambda x, dim: x.cumsum(dim), FORWARD, **AXES)
_replaces("cummax", lambda x, dim: x.cummax(dim).values, FORWARD, **AXES)
_replaces("sum", lambda x: x.sum(), FORWARD, x="T E")
_replaces("mean", lambda x: x.mean(), FORWARD, x="T E")
_replaces("max", lambda x: x.max(), FORWARD, x="T E")
_replaces("aminmax", lambda x: tuple(x.aminmax(dim=-1)), FORWARD, x="T E")
_replaces("std", lambda x: x.std(-1), FORWARD, x="T E+1")
_replaces("var_correction var var_dim", lambda x: x.var(-1), FORWARD, x="T E+1")
_replaces("var_mean", lambda x: torch.var_mean(x, -1), FORWARD, x="T E+1")
_replaces("count_nonzero", lambda x: x.count_nonzero(1), FORWARD, x="T E")
_replaces("dot", lambda a, b: a.dot(b), FORWARD, a="N", b="N")
_replaces("trace", lambda x: x.trace(), FORWARD, x="M N")
_replaces("mv", lambda a, b: a.mv(b), FORWARD, a="M N", b="N")
_replaces("mm", lambda a, b: a @ b, FORWARD, a="M K", b="K N")
_replaces("bmm", lambda a, b: a.bmm(b), FORWARD, a="B M K", b="B K N")
_replaces("addmm", lambda c, a, b: c.addmm(a, b, beta=0.5), FORWARD, c="N", a="M K", b="K N")
_replaces("addr", lambda c, a, b: c.addr(a, b), FORWARD, c="M N", a="M", b="N")
_replaces("kron", lambda a, b: a.kron(b), FORWARD, a="M N", b="3 K")
_replaces("tril", lambda x, shift: x.tril(shift), FORWARD, x="B M N", shift=[0, -1, 2])
_replaces("triu", lambda x, shift: x.triu(shift), FORWARD, x="B M N", shift=[0, -1, 2])
_replaces("topk", lambda x: x.topk(3).values, FORWARD, x="T E+2")
_replaces("sort sort_stable", lambda x: x.sort().values, FORWARD, x="T E")
_replaces("roll", lambda x: x.roll(3, -1), FORWARD, x="T E")
_replaces("cat", lambda a, b: torch.cat([a, b], 1), FORWARD, a="T M", b="T N")
_replaces("mse_loss", lambda a, b: functional.mse_loss(a, b), FORWARD, a="N", b="N")
_replaces("soft_margin_loss", lambda x, y: functional.soft_margin_loss(x, y), FORWARD, x="N", y="N")
_replaces("gelu gelu_backward", lambda x: functional.gelu(x), x="N")
_replaces("silu silu_backward", lambda x: functional.silu(x), x="N")
_replaces("elu elu_backward", lambda x: functional.elu(x), x="N")
_replaces("glu glu_backward", lambda x: functional.glu(x), x="T 2*E")
_replaces("softplus", lambda x: functional.softplus(x), FORWARD, x="N")
_replaces("log_sigmoid", lambda x: functional.logsigmoid(x), FORWARD, x="N")
_replaces("expm1", lambda x: x.expm1(), FORWARD, x="N")
_replaces("log1p_", lambda x: x.abs().log1p_(), FORWARD, x="N")
_replaces("arcsinh", lambda x: x.arcsinh(), FORWARD, x="N")
_replaces("cosh", lambda x: x.cosh(), FORWARD, x="N")
_replaces("special_i0e", lambda x: torch.special.i0e(x), FORWARD, x="N")
_replaces("round", lambda x: x.round(), FORWARD | {"strides": False}, x="N")
_replaces("hypot", lambda a, b: a.hypot(b), FORWARD, a="N", b="N")
_replaces("logaddexp", lambda a, b: a.logaddexp(b), FORWARD, a="N", b="N")
_replaces("prelu", lambda x, weight: x.prelu(weight), FORWARD, x="T C E", weight="C")
_replaces(
    "vector_norm",
    lambda x, order: torch.linalg.vector_norm(x, order, -1),
    FORWARD,
    x="T E",
    order=[2, 1, 3],
)
_replaces(
    "layer_norm layer_norm_backward",
    lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
    x="T E",
    weight="E",
    bias="E",
)
_replaces(
    "rms_norm",
    lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-5),
    x="T E",
    weight="E",
)
_replaces(
    "group_norm group_norm_backward",
    lambda x, weight, bias: functional.group_norm(x, 2, weight, bias),
    x="B 2*C L+1",
    weight="2*C",
    bias="2*C",
)
_replaces(
    "batch_norm batch_norm_backward",
    lambda x, weight, bias: functional.batch_norm(x, None, None, weight, bias, True),
    x="B C L+1",
    weight="C",
    bias="C",
)
_replaces(
    "weight_norm_interface weight_norm_interface_backward",
    lambda v, g: torch._weight_norm(v, g),
    {"precision": "eager"},  # it keeps the norms in the type of g
    v="M N",
    g="M 1",
)
_replaces(
    "nll_loss_forward nll_loss_backward",
    lambda x, target: functional.nll_loss(x, target),
    x="T V",
    target=Input("T", below="V"),
)
_replaces(
    "embedding embedding_backward",
    lambda weight, ids: functional.embedding(ids, weight),
    weight="V E",
    ids=Input("T", below="V"),
)
_replaces(
    "index_select",
    lambda x, ids: x.index_select(1, ids),
    FORWARD,
    x="M N",
    ids=Input("T", below="N"),
)
_replaces(
    "index_add",
    lambda x, ids, added: x.index_add(0, ids, added),
    FORWARD,
    x="M N",
    ids=Input("T", below="M"),
    added="T N",
)
_replaces(
    "gather gather_backward",
    lambda x, ids: x.gather(1, ids),
    {"dtypes": ["f32"]},
    x="M N",
    ids=Input("M T", below="N"),
)
_replaces(
    "avg_pool2d avg_pool2d_backward",
    lambda x, ceil: functional.avg_pool2d(x, 3, 2, 1, ceil),
    x="2 C H W",
    ceil=[False, True],
)
_replaces(
    "max_pool2d_with_indices max_pool2d_backward",
    lambda x, ceil: functional.max_pool2d(x, 3, 2, 1, ceil_mode=ceil),
    x="2 C H W",
    ceil=[False, True],
)
_replaces("reflection_pad1d", lambda x: functional.pad(x, (2, 1), "reflect"), FORWARD, x="B C L+2")
_replaces(
    "upsample_nearest2d",
    lambda x: functional.interpolate(x, scale_factor=2.0),
    FORWARD,
    x="2 C H W",
)
_replaces(
    "upsample_linear1d",
    lambda x: functional.interpolate(x, scale_factor=2.0, mode="linear"),
    FORWARD,
    x="B C L",
)
TABLE.add_built_in(
    "gems_cross_entropy",
    "cross_entropy",
    lambda logits, target, reduction, ignore_index, label_smoothing: find(
        "flag_gems:cross_entropy_loss"
    )(logits, target, None, reduction, ignore_index, label_smoothing),
    sizes={"B": None},
)
TABLE.add_built_in(
    "gems_attention",
    "attention",
    lambda q, k, v, is_causal, scale: find("flag_gems:scaled_dot_product_attention")(
        q, k, v, is_causal=is_causal, scale=scale, enable_gqa=True
    ),
    dtypes=["f16", "bf16"],
    head_dims=[64],
)
TABLE.add(
    "gems_skip_layer_norm",
    lambda x, residual, weight, bias: functional.layer_norm(
        x + residual, weight.shape, weight, bias
    ),
    lambda x, residual, weight, bias: find("flag_gems:skip_layer_norm")(
        x, residual, weight.shape, weight, bias
    ),
    FORWARD,
    x="T E",
    residual="T E",
    weight="E",
    bias="E",
)
