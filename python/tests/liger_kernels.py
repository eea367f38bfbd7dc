"""Liger's Triton kernels, which are known to work on GPUs, under kernvet's names."""

import torch
import torch.distributed.tensor  # Liger uses it without importing it
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction
from liger_kernel.ops.layer_norm import LigerLayerNormFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.rope import LigerRopeFunction
from liger_kernel.ops.swiglu import LigerSiLUMulFunction

import kernvet

SETTINGS = {"device": "emulated", "dtypes": ["bf16"]}


@kernvet.declare(**SETTINGS)
def rmsnorm(x, gamma, eps):
    return LigerRMSNormFunction.apply(x, gamma, eps, 0.0, "llama", False)


@kernvet.declare(**SETTINGS, requires=["gamma", "beta"])
def layernorm(x, gamma, beta, eps):
    return LigerLayerNormFunction.apply(x, gamma, beta, eps)


@kernvet.declare(**SETTINGS, overwrites=["gate", "up"])
def swiglu(gate, up):
    return LigerSiLUMulFunction.apply(gate, up)


@kernvet.declare(**SETTINGS, requires=["cos", "sin"], overwrites=["d_out"])
def rope(x, cos, sin):
    cos, sin = (torch.cat([table, table], -1)[None, : x.shape[2]] for table in (cos, sin))
    return LigerRopeFunction.apply(x.clone(), x.detach().clone(), cos, sin)[0]


@kernvet.declare(**SETTINGS, overwrites=["logits"], strides=False, sizes={"T": range(1, 2**20)})
def cross_entropy(logits, target, ignore_index, z_loss, label_smoothing, reduction, softcap):
    options = ignore_index, z_loss, label_smoothing, reduction, softcap or None
    rows = logits.flatten(0, -2), target.flatten()
    loss = LigerCrossEntropyFunction.apply(*rows, None, *options)[0]
    return loss.view(target.shape) if reduction == "none" else loss
