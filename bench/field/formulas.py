"""References that several libraries share."""

import torch
from torch import Tensor


def rms_norm(x: Tensor, eps: float = 1e-5) -> Tensor:
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype)


def l2_norm(x: Tensor) -> Tensor:
    return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """x is [B,T,H,D], and each table is [T,D/2]."""
    (a, b), cos, sin = x.chunk(2, -1), cos[:, None], sin[:, None]
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


def merged(a: Tensor, a_lse: Tensor, b: Tensor, b_lse: Tensor) -> tuple[Tensor, Tensor]:
    """Joins two attentions over different keys, from their outputs and log-sum-exps."""
    lses = torch.stack([a_lse, b_lse])
    a_share, b_share = lses.softmax(0)[..., None]
    return (a * a_share + b * b_share).to(a.dtype), lses.logsumexp(0)
