"""vLLM's Triton kernels, which serve inference."""

from pkgutil import resolve_name
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from field.formulas import merged, rms_norm
from field.serving import SERVING, add_prefill
from field.table import FORWARD, Table
from kernvet import Input

TABLE = Table(globals())
INVARIANT = "model_executor.determinism.batch_invariant"


def find(name: str) -> Any:
    return resolve_name(f"vllm.{name}")


def _merge(a: Tensor, a_lse: Tensor, b: Tensor, b_lse: Tensor) -> tuple[Tensor, Tensor]:
    out, lse = torch.empty_like(a), a_lse.new_empty(a_lse.T.shape)
    launch = find("v1.attention.ops.triton_merge_attn_states:merge_attn_states")
    launch(out, a, a_lse.T.contiguous(), b, b_lse.T.contiguous(), lse)
    return out, lse.T


add_prefill(TABLE, "vllm_prefill", "vllm.v1.attention.ops.triton_prefill_attention")
TABLE.add(
    "vllm_merge_states",
    lambda a, a_lse, b, b_lse: merged(a, a_lse, b, b_lse),
    _merge,
    SERVING | {"sizes": {"D": [64, 80, 128]}},
    a="T H D",
    a_lse=Input("T H", dtype="f32"),
    b="T H D",
    b_lse=Input("T H", dtype="f32"),
)
TABLE.add(
    "vllm_matmul",
    lambda a, b: a @ b,
    lambda a, b: find(f"{INVARIANT}:matmul_persistent")(a, b),
    FORWARD | {"dtypes": ["bf16"]},
    a="M K",
    b="K N",
)
TABLE.add(
    "vllm_log_softmax",
    lambda x: x.log_softmax(-1),
    lambda x: find(f"{INVARIANT}:log_softmax")(x),
    FORWARD,
    x="T V",
)
TABLE.add(
    "vllm_mean",
    lambda x: x.mean(1),
    lambda x: find(f"{INVARIANT}:mean_dim")(x, 1),
    FORWARD,
    x="A B C",
)
TABLE.add_built_in(
    "vllm_rmsnorm",
    "rmsnorm",
    lambda x, gamma, eps: find(f"{INVARIANT}:rms_norm_batch_invariant")(x, gamma, eps),
    **FORWARD,
)
TABLE.add(
    "vllm_gated_rmsnorm",
    lambda x, weight, gate: rms_norm(x) * weight * functional.silu(gate),
    lambda x, weight, gate: find("model_executor.layers.mamba.ops.layernorm_gated:rms_norm_gated")(
        x, weight, None, gate, 1e-5
    ),
    FORWARD | {"sizes": {"E": range(1, 16385)}},
    x="T E",
    weight="E",
    gate="T E",
)
TABLE.add(
    "vllm_logprobs",
    lambda logits, ids: logits.float().log_softmax(-1).gather(1, ids),
    lambda logits, ids: find("v1.worker.gpu.sample.logprob:compute_token_logprobs")(logits, ids),
    SERVING,
    logits="T V",
    ids=Input("T 3", below="V"),
)
