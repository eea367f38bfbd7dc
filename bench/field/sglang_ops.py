"""SGLang's Triton kernels. They serve inference on contiguous tensors."""

from pkgutil import resolve_name
from typing import Any

from torch.nn import functional

from field.formulas import l2_norm, merged, rms_norm
from field.serving import SERVING, add_prefill
from field.table import Table
from kernvet import Input

TABLE = Table(globals())
# A row is one block of these kernels, and their offsets have 32 bits.
TOKENS, WIDTHS, HEADS = range(1, 60_000), range(1, 16385), range(1, 257)
ROWS = SERVING | {"sizes": {"T": TOKENS, "E": WIDTHS}}

# By check: its module, and the kernels there that bench/mutants changes.
MUTATED = {
    f"sglang_{check}": (f"sglang.kernels.ops.{module}", kernels)
    for check, module, *kernels in [
        ("rmsnorm", "layernorm.fused_rmsnorm", "fused_rmsnorm_kernel"),
        ("one_pass_rmsnorm", "diffusion.norm.rmsnorm_onepass_triton", "_rms_norm_tiled_onepass"),
        ("gemma_rmsnorm", "layernorm.minimax_m3_rmsnorm", "_gemma_rmsnorm_kernel"),
        ("l2norm", "attention.fla.l2norm", "l2norm_fwd_kernel", "l2norm_fwd_kernel1"),
        ("gelu_and_mul", "activation.gelu_and_mul_triton", "gelu_and_mul_kernel"),
        ("softcap", "activation.softcap", "softcap_inplace_logits_kernel"),
        ("merge_state", "attention.merge_state", "merge_state_kernel"),
        (
            "gdn_gating",
            "attention.linear.fused_gdn_gating",
            "fused_gdn_gating_kernel",
            "_gdn_gating_values",
        ),
    ]
}


def find(name: str) -> Any:
    return resolve_name(f"sglang.kernels.ops.{name}")


add_prefill(TABLE, "sglang_prefill", "sglang.kernels.ops.attention.prefill_attention")
TABLE.add_built_in(
    "sglang_rmsnorm",
    "rmsnorm",
    lambda x, gamma, eps: find("layernorm.fused_rmsnorm:fused_rmsnorm")(x, gamma, eps),
    **SERVING,
    requires=["gamma"],
    sizes={"B": None, "T": TOKENS, "E": WIDTHS},
)
TABLE.add_built_in(
    "sglang_one_pass_rmsnorm",
    "rmsnorm",
    lambda x, gamma, eps: find("diffusion.norm.rmsnorm_onepass_triton:triton_one_pass_rms_norm")(
        x, gamma, eps
    ),
    **SERVING,
    requires=["gamma"],
    sizes={"B": None, "T": TOKENS, "E": range(1, 513)},
)
TABLE.add(
    "sglang_gemma_rmsnorm",
    lambda x, weight: rms_norm(x) * (1 + weight),
    lambda x, weight: find("layernorm.minimax_m3_rmsnorm:gemma_rmsnorm")(x, weight, 1e-5),
    ROWS,
    x="T E",
    weight="E",
)
TABLE.add(
    "sglang_group_norm_silu",
    lambda x, weight, bias: functional.silu(functional.group_norm(x, 2, weight, bias)),
    lambda x, weight, bias: find("diffusion.norm.group_norm_silu_triton:triton_group_norm_silu")(
        x, weight, bias, 2
    ),
    SERVING | {"dtypes": ["f16", "bf16"]},
    x="B 2*C L+1",
    weight="2*C",
    bias="2*C",
)
TABLE.add(
    "sglang_l2norm",
    lambda x: l2_norm(x),
    lambda x: find("attention.fla.l2norm:l2norm_fwd")(x),
    ROWS,
    x="T E",
)
TABLE.add(
    "sglang_gelu_and_mul",
    lambda x: functional.gelu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1],
    lambda x: find("activation.gelu_and_mul_triton:gelu_and_mul_triton")(x),
    ROWS,
    x="T 2*E",
)
TABLE.add(
    "sglang_softcap",
    lambda x: 30 * (x / 30).tanh(),
    lambda x: find("activation.softcap:softcap_inplace_logits")(x.clone(), 30.0),
    SERVING,
    x="T V",
)
TABLE.add(
    "sglang_sigmoid_mul",
    lambda x, gate: x * gate.sigmoid(),
    lambda x, gate: find("elementwise.elementwise:fused_sigmoid_mul")(x, gate),
    SERVING,
    x="T E",
    gate="T E",
)
TABLE.add(
    "sglang_merge_state",
    lambda a, a_lse, b, b_lse: merged(a, a_lse, b, b_lse),
    lambda *states: find("attention.merge_state:merge_state_triton")(*states),
    SERVING | {"sizes": {"T": TOKENS, "H": HEADS, "D": [64, 80, 128]}},
    a="T H D",
    a_lse=Input("T H", dtype="f32"),
    b="T H D",
    b_lse=Input("T H", dtype="f32"),
)
TABLE.add(
    "sglang_moe_sum",
    lambda x, weights: (x * weights[..., None]).sum(1),
    lambda x, weights: find("moe.moe_fused_mul_sum:moe_fused_mul_sum")(x, weights),
    SERVING | {"sizes": {"K": [1, 2, 6, 8]}},
    x="T K E",
    weights="T K",
)
TABLE.add(
    "sglang_gdn_gating",
    lambda log_a, a, b, bias: (
        (-log_a.float().exp() * functional.softplus(a.float() + bias.float()))[None],
        b.sigmoid()[None],
    ),
    lambda *inputs: find("attention.linear.fused_gdn_gating:fused_gdn_gating")(*inputs),
    SERVING | {"sizes": {"B": TOKENS, "H": HEADS}},
    log_a=Input("H", between=(-4, 4)),
    a="B H",
    b="B H",
    bias="H",
)
TABLE.add(
    "sglang_logsumexp",
    lambda x: x.float().logsumexp(-1),
    lambda x: sum(resolve_name("sglang.srt.layers.logsumexp:row_logsumexp")(x)),
    SERVING,
    x="T V",
)
