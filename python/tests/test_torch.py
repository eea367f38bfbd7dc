import runpy
from inspect import Parameter, Signature

import pytest
import torch

import kernvet
from kernvet._schema import schema_of

pytestmark = pytest.mark.usefixtures("one_torch_thread")


@pytest.mark.parametrize("op", [op for op in kernvet._core.op_names() if schema_of(op).gradients])
def test_our_torch_functions_pass_with_gradients_by_autograd(op):
    def ours(**arguments):
        results = getattr(kernvet.torch, op)(**arguments)
        if isinstance(results, tuple):
            return dict(zip(["out", "residual_out"], results, strict=True))
        return results

    # Everything by name but upstream gradients, which come by autograd, and FP8, which has none.
    inputs, _, _, options = kernvet._core.describe(op)
    names = [name for name in inputs + options if name[:2] != "d_" and "_scale" not in name]
    ours.__signature__ = Signature([Parameter(name, Parameter.KEYWORD_ONLY) for name in names])
    report = kernvet.check(op, ours, cases=50, small=True, seed=1, philox_dropout=True)
    assert report.ok and report.skipped == 0, report


def test_a_script_that_keeps_a_graph_exits_silently(python):
    script = """
import torch, kernvet.torch
q = torch.randn(1, 2, 5, 8, requires_grad=True)
out = kernvet.torch.attention(q, q, q)
out.backward(torch.ones_like(out))
"""
    assert python("-c", script) == (0, "")


def test_quantize_and_scaled_matmul():
    a, b = torch.randn(5, 70), torch.randn(3, 70, dtype=torch.bfloat16)
    (a_codes, a_scale), (b_codes, b_scale) = (
        kernvet.torch.quantize(x, block=(1, 32)) for x in (a, b)
    )
    kernvet.assert_close("quantize", {"x": a}, {"codes": a_codes, "scale": a_scale}, block=(1, 32))
    inputs = {"a": a_codes, "b": b_codes, "a_scale": a_scale, "b_scale": b_scale}
    blocks = {"a_block": (1, 32), "b_block": (1, 32)}
    kernvet.assert_close(
        "scaled_matmul", inputs, kernvet.torch.scaled_matmul(**inputs, **blocks), **blocks
    )


def test_a_wrong_backward_is_found_and_a_missing_one_is_named():
    def swiglu(gate, up):
        return (gate.float() * torch.sigmoid(gate.float()).detach() * up).to(gate.dtype)

    assert kernvet.check("swiglu", swiglu, seed=1).findings[0].message.startswith("d_gate")
    assert kernvet.check("swiglu", swiglu, seed=1, cases=30, backward=False).ok
    assert "pass backward=False" in str(
        kernvet.check("swiglu", lambda gate, up: swiglu(gate, up).detach(), seed=1)
    )


@pytest.mark.parametrize(
    ("op", "name", "settings"),
    [
        ("attention", "math_attention", {}),
        ("attention", "flash_attention", {"dtypes": [torch.float32]}),
        ("rmsnorm", "rms_norm", {}),
        ("linear", "linear", {}),
    ],
)
def test_pytorch_examples_pass(root, op, name, settings):
    function = runpy.run_path(str(root / "examples/pytorch_kernels.py"))[name]
    report = kernvet.check(op, function, cases=60, small=True, seed=1, **settings)
    assert report.ok, report


def loss_in_f32(logits, target, ignore_index, label_smoothing, reduction, softcap, z_loss):
    z = softcap * torch.tanh(logits.float() / softcap) if softcap else logits.float()
    kept = target != ignore_index
    options = {"ignore_index": ignore_index, "label_smoothing": label_smoothing}
    rows = torch.nn.functional.cross_entropy(
        z.flatten(0, -2), target.flatten(), reduction="none", **options
    )
    rows = rows.view(target.shape) + z_loss * z.logsumexp(-1).square() * kept
    if reduction == "none":
        return rows
    return rows.sum() / (kept.sum().clamp(min=1) if reduction == "mean" else 1)


def loop_of_linear(x, weight, offsets):
    parts = x.split(offsets.diff().tolist())
    return torch.cat(list(map(torch.nn.functional.linear, parts, weight.unbind())))


@pytest.mark.parametrize(
    ("op", "function"), [("cross_entropy", loss_in_f32), ("grouped_matmul", loop_of_linear)]
)
def test_the_reference_agrees_with_pytorch(op, function):
    kernvet.assert_kernel(op, function, dtypes=["f32"], cases=100, small=True, seed=1)


def test_pytorchs_own_loss_needs_its_convention_and_preset():
    def loss(input, target):
        return torch.nn.functional.cross_entropy(input, target)

    def remedies(case):
        return kernvet.check("cross_entropy", loss, case=case).findings[0].passes_with

    assert remedies("cross_entropy T=3 V=4 ignored=all") == ("empty_nan",)
    assert "eager" in remedies("cross_entropy dtype=bf16 V=315 backward=true")
