"""What the checks of vLLM and SGLang share."""

from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor

from field.table import Table

SERVING: dict[str, Any] = {"backward": False, "strides": False}


def add_prefill(table: Table, name: str, module: str) -> None:
    """Both have a `context_attention_fwd`, which takes sequences that are packed end to end."""

    def prefill(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float) -> Tensor:
        out, lengths = torch.empty_like(q), q.new_full((len(q),), q.shape[1], dtype=torch.int32)
        packed = (each.flatten(0, 1) for each in (q, k, v, out))
        launch = resolve_name(f"{module}:context_attention_fwd")
        launch(*packed, lengths.cumsum(0) - lengths, lengths, q.shape[1], causal, scale)
        return out

    table.add_built_in(
        name,
        "attention",
        prefill,
        **SERVING,
        dtypes=["bf16"],
        head_dims=[64, 80],
        sizes={"Sk": "Sq"},
        fixed={"layout": "bshd"},
    )
