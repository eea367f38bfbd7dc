"""Mamba's Triton kernels."""

import sys
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from field.formulas import rms_norm
from field.table import Table
from kernvet import Input

TABLE = Table(globals())
ROWS = {"sizes": {"E": range(1, 16385)}}  # it refuses rows of over 64 KiB


def find(name: str) -> Any:
    """The package imports its CUDA extension, which these kernels do not use."""
    sys.modules.setdefault("selective_scan_cuda", ModuleType("selective_scan_cuda"))
    return resolve_name(f"mamba_ssm.ops.triton.{name}")


def _step(state: Tensor, x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    dt = functional.softplus(dt.float())[..., None]
    new = state * (dt * a).exp() + dt * b[:, None] * x[..., None]
    state.copy_(new)
    return (new * c[:, None]).sum(-1).to(x.dtype)


def _scan(x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    state, outputs = torch.zeros(()), []
    for t in range(x.shape[1]):
        step = dt[:, t, :, None, None]
        state = state * (step * a[:, None, None]).exp() + step * x[:, t, ..., None] * b[:, t, None]
        outputs.append((state * c[:, t, None]).sum(-1))
    return torch.stack(outputs, 1).to(x.dtype)


TABLE.add_built_in(
    "mamba_layernorm",
    "layernorm",
    lambda x, gamma, beta, eps: find("layer_norm:layer_norm_fn")(x, gamma, beta, eps=eps),
    requires=["gamma"],
    **ROWS,
)
TABLE.add(
    "mamba_gated_rmsnorm",
    lambda x, weight, gate: rms_norm(x, 1e-6) * weight * functional.silu(gate),
    lambda x, weight, gate: find("layernorm_gated:rmsnorm_fn")(x, weight, None, gate),
    ROWS,
    x="T E",
    weight="E",
    gate="T E",
)
TABLE.add(
    "mamba_swiglu",
    lambda x: functional.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1],
    lambda x: find("k_activations:swiglu")(x),
    x="T 2*E",
)
TABLE.add(
    "mamba_step",
    _step,
    lambda state, x, dt, a, b, c: find("selective_state_update:selective_state_update")(
        state, x, dt, a, b, c, x.new_zeros(len(a)), None, x.new_zeros(len(a)), True
    ),
    {"backward": False, "sizes": {"N": [16, 64, 100]}},
    state="B D N",
    x="B D",
    dt="B D",
    a=Input("D N", dtype="f32", between=(-16, 0)),
    b="B N",
    c="B N",
)
TABLE.add(
    "mamba_chunk_scan",
    _scan,
    lambda *inputs: find("ssd_combined:mamba_chunk_scan_combined")(*inputs, 32),
    {"dtypes": ["bf16"], "precision": "eager+rearranged", "strides": False},
    x="B T H 32",
    dt=Input("B T H", dtype="f32", between=(0.001, 1)),
    a=Input("H", dtype="f32", between=(-16, -1)),
    b="B T 1 16",
    c="B T 1 16",
)
