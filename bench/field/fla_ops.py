"""flash-linear-attention's modules, utilities and simpler scans."""

from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from field.formulas import l2_norm, rms_norm, rotated
from field.table import FORWARD, Table
from kernvet import Input

TABLE = Table(globals())
ROWS = {"sizes": {"E": range(1, 16385)}}  # it refuses rows of over 64 KiB
SCAN: dict[str, Any] = {"x": "B T D", "gate": Input("B T D", between=(-8, 0))}


def find(name: str) -> Any:
    return resolve_name(f"fla.{name}")


def _gated_scan(x: Tensor, gate: Tensor) -> Tensor:
    states = [torch.zeros_like(x[:, 0]).float()]
    for step, decay in zip(x.float().unbind(1), gate.float().exp().unbind(1), strict=True):
        states.append(states[-1] * decay + step)
    return torch.stack(states[1:], 1).to(x.dtype)


def _causal_convolution(x: Tensor, weight: Tensor) -> Tensor:
    padded = functional.pad(x.mT, (weight.shape[1] - 1, 0))
    return functional.conv1d(padded, weight[:, None], groups=len(weight)).mT


TABLE.add(
    "fla_l2norm",
    lambda x: l2_norm(x),
    lambda x: find("modules.norm.l2norm:l2norm")(x),
    ROWS,
    x="T E",
)
TABLE.add_built_in(
    "fla_layernorm",
    "layernorm",
    lambda x, gamma, beta, eps: find("modules.norm.layernorm:layer_norm")(x, gamma, beta, eps=eps),
    # Its backward pass divides by the number of rows.
    sizes={"B": None, "T": range(1, 2**20), "E": range(1, 16385)},
)
TABLE.add(
    "fla_gated_rmsnorm",
    lambda x, gate, weight: rms_norm(x, 1e-6) * weight * functional.silu(gate),
    lambda *inputs: find("modules.norm.fused_norm_gate:rms_norm_gated")(*inputs, None),
    ROWS,
    x="T E",
    gate="T E",
    weight="E",
)
TABLE.add(
    "fla_sigmoid",
    lambda x: x.sigmoid(),
    lambda x: find("modules.activations:sigmoid")(x),
    x="T E",
)
TABLE.add(
    "fla_logsigmoid",
    lambda x: functional.logsigmoid(x),
    lambda x: find("modules.activations:logsigmoid")(x),
    x="T E",
)
TABLE.add(
    "fla_swish",
    lambda x: functional.silu(x),
    lambda x: find("modules.activations:swish")(x),
    x="T E",
)
TABLE.add_built_in(
    "fla_swiglu", "swiglu", lambda gate, up: find("modules.activations:swiglu")(gate, up)
)
TABLE.add(
    "fla_token_shift",
    lambda x: functional.pad(x, (0, 0, 1, -1)) - x,
    lambda x: find("modules.token_shift:token_shift")(x),
    {"sizes": {"D": range(1, 4097)}},
    x="B T D",
)
TABLE.add(
    "fla_rotary",
    lambda x, cos, sin: rotated(x, cos, sin),
    lambda *inputs: find("modules.rotary:rotary_embedding")(*inputs),
    FORWARD | {"sizes": {"D": [16, 40, 64]}},
    x="B T H 2*D",
    cos=Input("T D", between=(-1, 1)),
    sin=Input("T D", between=(-1, 1)),
)
TABLE.add(
    "fla_convolution",
    _causal_convolution,
    lambda x, weight: find("modules.causal_conv1d.ops:causal_conv1d")(x, weight)[0],
    x="B T D",
    weight="D 4",
)
TABLE.add_built_in(
    "fla_cross_entropy",
    "cross_entropy",
    lambda logits, target, label_smoothing: find(
        "modules.fused_cross_entropy.ops:cross_entropy_loss"
    )(logits, target, label_smoothing)[0],
    sizes={"B": None},
    fixed={"reduction": "none"},
)
TABLE.add(
    "fla_logsumexp",
    lambda x: x.float().logsumexp(-1),
    lambda x: find("ops.utils.logsumexp:logsumexp_fwd")(x),
    FORWARD | {"strides": False},
    x="T E",
)
TABLE.add(
    "fla_softmax",
    lambda x: x.float().softmax(-1),
    lambda x: find("ops.utils.softmax:softmax_fwd")(x),
    FORWARD | ROWS | {"strides": False},
    x="T E",
)
TABLE.add(
    "fla_cumsum",
    lambda x: x.float().cumsum(1),
    lambda x: find("ops.utils.cumsum:chunk_global_cumsum")(x),
    FORWARD,
    x="B T H",
)
TABLE.add(
    "fla_recurrent_hgrn",
    _gated_scan,
    lambda x, gate: find("ops.hgrn:fused_recurrent_hgrn")(x, gate)[0],
    **SCAN,
)
TABLE.add(
    "fla_chunk_hgrn",
    lambda x, gate: _gated_scan(x, gate),
    lambda x, gate: find("ops.hgrn:chunk_hgrn")(x, gate)[0],
    {"precision": "rearranged"},
    **SCAN,
)
TABLE.add_built_in(
    "fla_attention",
    "attention",
    lambda q, k, v, scale: find("ops.attn.parallel:parallel_attn")(q, k, v, scale=scale),
    dtypes=["bf16"],
    head_dims=[64],
    sizes={"Sk": "Sq"},
    fixed={"layout": "bshd", "causal": True},
)
