"""Pages, the residual, the activations and RoPE's scaling, against PyTorch and Transformers."""

import json

import numpy as np
import pytest
import torch

import kernvet

functional = torch.nn.functional
pytestmark = pytest.mark.usefixtures("one_torch_thread")
SMALL = {"cases": 150, "seed": 1, "small": True, "save_dir": None}

ACTIVATIONS = {
    # On AVX-512 PyTorch's overflows for the largest gates; see docs/reference/faults.md.
    "gelu": lambda g, _: torch.where(g > 1e38, g, functional.gelu(g.clamp(max=1e38))),
    "gelu_tanh": lambda g, _: functional.gelu(g, approximate="tanh"),
    "relu2": lambda g, _: functional.relu(g).square(),
    "silu": lambda g, alpha: g * torch.sigmoid(alpha * g),
}


def gated(gate, up, activation, alpha, limit, up_offset):
    if limit:
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    return ACTIVATIONS[activation](gate, alpha) * (up + up_offset)


def test_pytorchs_activations_pass():
    kernvet.assert_kernel("swiglu", gated, precision="eager", dtypes=["f32", "bf16"], **SMALL)


def test_the_other_gelu_is_named():
    def by_tanh(gate, up):
        return functional.gelu(gate, approximate="tanh") * up

    report = kernvet.check("swiglu", by_tanh, fixed={"activation": "gelu"}, **SMALL)
    assert report.causes == ("another activation",), report


def test_pytorchs_fused_norm_passes():
    def fused(x, gamma, residual, eps):
        total = x + residual
        return functional.rms_norm(total, gamma.shape, gamma, eps), total

    settings = SMALL | {"requires": ["residual"], "outputs": ["out", "residual_out"]}
    report = kernvet.check("rmsnorm", fused, **settings)
    assert report.ok and {"residual_out", "d_residual"} <= set(report.judged), report


def test_our_fused_norm_passes_through_autograd():
    def ours(x, gamma, residual):
        return kernvet.torch.rmsnorm(x, gamma, residual=residual)

    settings = SMALL | {"requires": ["residual"], "outputs": ["out", "residual_out"]}
    kernvet.assert_kernel("rmsnorm", ours, **settings)


def paged(q, k, v, block_table, seqlens_k, k_scale, v_scale):
    out = torch.zeros(*q.shape[:-1], v.shape[-1], dtype=torch.float64)
    for b, length in enumerate(seqlens_k.tolist()):
        pages = block_table[b, : -(-length // k.shape[2])].long()
        keys, values = (
            pool.double()[pages].transpose(0, 1).flatten(1, 2)[:, :length]
            * (1 if scale is None else scale.view(-1, 1, 1))
            for pool, scale in ((k, k_scale), (v, v_scale))
        )
        if length:
            out[b] = functional.scaled_dot_product_attention(
                q[b].double(), keys, values, enable_gqa=True
            )
    return out.to(q.dtype)


@pytest.mark.parametrize("required", [["block_table"], ["block_table", "k_scale"]])
def test_pytorchs_attention_over_gathered_pages_passes(required):
    report = kernvet.check("attention", paged, requires=required, **SMALL | {"cases": 60})
    assert report.ok and report.skipped == 0, report


YARN = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 4096}
SCALINGS = {
    "linear": {"rope_type": "linear", "factor": 8.0},
    "llama3": YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    "yarn": YARN,
    "gpt-oss": YARN | {"beta_fast": 24.0, "beta_slow": 2.0, "truncate": False},
    "deepseek": YARN | {"mscale": 1.0, "mscale_all_dim": 0.707},
    "partial": YARN | {"attention_factor": 1.25, "partial_rotary_factor": 0.5},
}


@pytest.mark.full
@pytest.mark.parametrize("name", SCALINGS)
def test_a_models_frequencies_are_transformers(command, tmp_path, name):
    import transformers
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    config = transformers.LlamaConfig(
        hidden_size=256,
        num_attention_heads=2,
        max_position_embeddings=131072,
        rope_parameters=SCALINGS[name] | {"rope_theta": 500000.0},
    )
    config.save_pretrained(tmp_path)
    status, output = command("fixtures", "generate", "a", "rope", "--model", ".", "--dtype", "f32")
    assert status == 0, output
    (entry,) = json.loads((tmp_path / "a/manifest.json").read_text())["fixtures"]
    case = kernvet.load_case(tmp_path / "a" / entry["file"])

    inv_freq, mscale = ROPE_INIT_FUNCTIONS[SCALINGS[name]["rope_type"]](config)
    np.testing.assert_allclose(case["inv_freq"], inv_freq, rtol=3e-6)  # theirs are worked in f32
    assert case.options.get("mscale", 1) == pytest.approx(mscale, rel=1e-12)


@pytest.mark.full
def test_transformers_rotation_passes():
    from transformers.models.llama import modeling_llama as llama

    def rotate(x, inv_freq, mscale, position_ids):
        angles = (position_ids[..., None].float() * inv_freq).repeat(1, 1, 2)
        cos, sin = ((each * mscale).to(x.dtype) for each in (angles.cos(), angles.sin()))
        return llama.apply_rotary_pos_emb(x, x, cos, sin)[0]

    kernvet.assert_kernel("rope", rotate, requires=["inv_freq", "positions"], **SMALL)
