"""Liger's kernels."""

from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from field.formulas import rms_norm
from field.table import Table
from kernvet import Input

TABLE = Table(globals())
SHARE = Input("T V", between=(0.001, 1))

# By check: its module, and the kernels there that bench/mutants changes.
MUTATED = {
    "liger_softmax": (
        "liger_kernel.ops.softmax",
        [
            f"_softmax_{blocks}_block_{way}_kernel"
            for blocks in ("single", "multi")
            for way in ("forward", "backward")
        ],
    ),
    "liger_relu_squared": (
        "liger_kernel.ops.relu_squared",
        ["_relu_squared_forward_kernel", "_relu_squared_backward_kernel"],
    ),
    "liger_geglu": (
        "liger_kernel.ops.geglu",
        ["_geglu_tanh_forward_kernel", "_geglu_tanh_backward_kernel"],
    ),
    "liger_swiglu": (
        "liger_kernel.ops.swiglu",
        ["_swiglu_forward_kernel", "_swiglu_backward_kernel"],
    ),
    "liger_layernorm": (
        "liger_kernel.ops.layer_norm",
        ["_layer_norm_forward_kernel", "_layer_norm_backward_kernel"],
    ),
    "liger_rmsnorm": (
        "liger_kernel.ops.rms_norm",
        [
            f"{size}_rms_norm_{way}_kernel"
            for size in ("", "_block")
            for way in ("forward", "backward")
        ],
    ),
}
# These checks reach the branches that the first one's constants leave out.
FURTHER_CHECKS = {
    "liger_rmsnorm": [f"liger_{each}_rmsnorm" for each in ("gemma", "uncast", "bare")]
}
# The arguments of pytest, in Liger's source tree. They leave out large tensors, and tests that
# the original fails on the emulator.
OWN_TESTS = {
    f"liger_{check}": [f"test/transformers/test_{file}.py", "-k", chosen]
    for check, file, chosen in [
        ("softmax", "softmax", "not dominant or 4096"),
        ("relu_squared", "relu_squared", ""),
        ("geglu", "geglu", "functional"),
        ("swiglu", "swiglu", "functional or multipliers"),
        ("layernorm", "layer_norm", ""),
        ("rmsnorm", "rms_norm", "correctness and not (none and dtype1)"),
    ]
}


def _apply(module: str, function: str, *arguments: object) -> Any:
    return resolve_name(f"liger_kernel.ops.{module}:Liger{function}Function").apply(*arguments)


def _poly_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    powers = (weight[i] * rms_norm(x.float() ** (3 - i), 1e-6) for i in range(3))
    return sum(powers, bias).to(x.dtype)


def _sparsemax(x: Tensor) -> Tensor:
    counts = torch.arange(1, x.shape[-1] + 1, device=x.device)
    thresholds = (x.float().sort(descending=True).values.cumsum(-1) - 1) / counts
    return (x - thresholds.amax(-1, keepdim=True)).relu().to(x.dtype)


TABLE.add(
    "liger_softmax",
    lambda x: x.softmax(-1),
    lambda x: _apply("softmax", "Softmax", x),
    {"precision": "eager"},  # it computes its gradient in the type of x
    x="T E",
)
TABLE.add(
    "liger_relu_squared",
    lambda x: x.relu().square(),
    lambda x: _apply("relu_squared", "ReLUSquared", x),
    x="T E",
)
TABLE.add(
    "liger_geglu",
    lambda gate, up: functional.gelu(gate, approximate="tanh") * up,
    lambda gate, up: _apply("geglu", "GELUMul", gate, up),
    {"overwrites": ["gate", "up"]},
    gate="T E",
    up="T E",
)
TABLE.add_built_in(
    "liger_swiglu",
    "swiglu",
    lambda gate, up: _apply("swiglu", "SiLUMul", gate, up),
    overwrites=["gate", "up"],
)
TABLE.add_built_in(
    "liger_layernorm",
    "layernorm",
    lambda x, gamma, beta, eps: _apply("layer_norm", "LayerNorm", x, gamma, beta, eps),
    requires=["gamma", "beta"],
)
TABLE.add_built_in(
    "liger_rmsnorm",
    "rmsnorm",
    lambda x, gamma, eps: _apply("rms_norm", "RMSNorm", x, gamma, eps, 0.0, "llama", False),
)
TABLE.add(
    "liger_gemma_rmsnorm",
    lambda x, weight: (rms_norm(x.float()) * (1 + weight.float())).to(x.dtype),
    lambda x, weight: _apply("rms_norm", "RMSNorm", x, weight, 1e-5, 1.0, "gemma", False),
    x="T E",
    weight="E",
)
TABLE.add(
    "liger_uncast_rmsnorm",
    lambda x, weight: rms_norm(x) * (1 + weight),
    lambda x, weight: _apply("rms_norm", "RMSNorm", x, weight, 1e-5, 1.0, "none", False),
    {"dtypes": ["f32"]},  # it would sum in 16 bits
    x="T E",
    weight="E",
)
TABLE.add(
    "liger_bare_rmsnorm",
    lambda x: rms_norm(x),
    lambda x: _apply("rms_norm", "RMSNorm", x, None, 1e-5, 0.0, "llama", False),
    x="T E",
)
TABLE.add(
    "liger_dyt",
    lambda x, alpha, gamma, beta: gamma * (alpha * x).tanh() + beta,
    lambda *inputs: _apply("dyt", "DyT", *inputs),
    x="T E",
    alpha="1",
    gamma="E",
    beta="E",
)
TABLE.add(
    "liger_group_norm",
    lambda x, weight, bias: functional.group_norm(x, 2, weight, bias),
    lambda x, weight, bias: _apply("group_norm", "GroupNorm", x, weight, bias, len(bias), 2, 1e-5),
    x="B 2*C L+1",
    weight="2*C",
    bias="2*C",
)
TABLE.add(
    "liger_poly_norm",
    _poly_norm,
    lambda *inputs: _apply("poly_norm", "PolyNorm", *inputs, 1e-6, False),
    x="T E",
    weight="3",
    bias="",
)
TABLE.add(
    "liger_sparsemax",
    _sparsemax,
    lambda x: _apply("sparsemax", "Sparsemax", x, -1),
    {"sizes": {"E": range(1, 8193)}},
    x="T E",
)
TABLE.add(
    "liger_add_rmsnorm",
    lambda x, residual, weight: (rms_norm(x + residual) * weight, x + residual),
    lambda *inputs: _apply("fused_add_rms_norm", "FusedAddRMSNorm", *inputs, 1e-5),
    x="T E",
    residual="T E",
    weight="E",
)
TABLE.add(
    "liger_kl_div",
    lambda log_p, q: functional.kl_div(log_p, q.detach(), reduction="batchmean"),
    lambda log_p, q: _apply("kl_div", "KLDivLoss", log_p, q.detach()),
    log_p=Input("T V", between=(-20, 0)),
    q=SHARE,
)
TABLE.add(
    "liger_tvd",
    lambda p, q: (p - q.detach()).abs().sum() / 2 / len(p),
    lambda p, q: _apply("tvd", "TVDLoss", p, q.detach()),
    p=SHARE,
    q=SHARE,
)
