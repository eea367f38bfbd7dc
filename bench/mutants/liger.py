"""Liger's kernels. Each function here is checked as the op of its name: one of kernvet's, or the
reference `NAME_op`. It imports Liger only when it is called, after a mutant is installed."""

import importlib
from typing import Any

import torch
import torch.distributed.tensor  # Liger uses it without importing it
from torch import Tensor

import kernvet

# By function: its module, and the kernels there that it reaches.
SUBJECTS = {
    "softmax": (
        "liger_kernel.ops.softmax",
        [
            f"_softmax_{blocks}_block_{way}_kernel"
            for blocks in ("single", "multi")
            for way in ("forward", "backward")
        ],
    ),
    "relu_squared": (
        "liger_kernel.ops.relu_squared",
        ["_relu_squared_forward_kernel", "_relu_squared_backward_kernel"],
    ),
    "geglu": (
        "liger_kernel.ops.geglu",
        ["_geglu_tanh_forward_kernel", "_geglu_tanh_backward_kernel"],
    ),
    "swiglu": ("liger_kernel.ops.swiglu", ["_swiglu_forward_kernel", "_swiglu_backward_kernel"]),
    "layernorm": (
        "liger_kernel.ops.layer_norm",
        ["_layer_norm_forward_kernel", "_layer_norm_backward_kernel"],
    ),
    "rmsnorm": (
        "liger_kernel.ops.rms_norm",
        [
            f"{size}_rms_norm_{way}_kernel"
            for size in ("", "_block")
            for way in ("forward", "backward")
        ],
    ),
}


def _apply(subject: str, function: str, *arguments: object) -> Any:
    return getattr(importlib.import_module(SUBJECTS[subject][0]), function).apply(*arguments)


@kernvet.op(x="T E")
def softmax_op(x: Tensor) -> Tensor:
    return x.softmax(-1)


@kernvet.declare(precision="eager")  # it computes its gradient in the type of x
def softmax(x: Tensor) -> Any:
    return _apply("softmax", "LigerSoftmaxFunction", x)


@kernvet.op(x="T E")
def relu_squared_op(x: Tensor) -> Tensor:
    return x.relu().square()


def relu_squared(x: Tensor) -> Any:
    return _apply("relu_squared", "LigerReLUSquaredFunction", x)


@kernvet.op(gate="T E", up="T E")
def geglu_op(gate: Tensor, up: Tensor) -> Tensor:
    return torch.nn.functional.gelu(gate, approximate="tanh") * up


@kernvet.declare(overwrites=["gate", "up"])
def geglu(gate: Tensor, up: Tensor) -> Any:
    return _apply("geglu", "LigerGELUMulFunction", gate, up)


@kernvet.declare(overwrites=["gate", "up"])
def swiglu(gate: Tensor, up: Tensor) -> Any:
    return _apply("swiglu", "LigerSiLUMulFunction", gate, up)


@kernvet.declare(requires=["gamma", "beta"])
def layernorm(x: Tensor, gamma: Tensor, beta: Tensor, eps: float) -> Any:
    return _apply("layernorm", "LigerLayerNormFunction", x, gamma, beta, eps)


def rmsnorm(x: Tensor, gamma: Tensor | None, eps: float) -> Any:
    return _apply("rmsnorm", "LigerRMSNormFunction", x, gamma, eps, 0.0, "llama", False)
