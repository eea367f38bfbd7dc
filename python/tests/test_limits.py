"""Kernels with the limits and calling habits that real ones have are checked as they are."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch

import kernvet

F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("one_torch_thread")

FEW = {"cases": 60, "seed": 1, "small": True}


def flash(q, k, v, causal, sm_scale):
    """As in the tutorials: whole tiles of 64, as many keys as queries, and a tuple back."""
    assert q.shape == k.shape == v.shape and q.shape[2] % 64 == 0 and q.shape[2] > 0
    top = torch.full(q.shape[:3], -math.inf)
    total, sums = torch.zeros(q.shape[:3]), torch.zeros(q.shape)
    rows = torch.arange(q.shape[2])[:, None]
    for first in range(0, k.shape[2], 64):
        scores = q.float() @ k[:, :, first : first + 64].float().mT * sm_scale
        if causal:
            scores = scores.masked_fill(rows < first + torch.arange(64), -math.inf)
        new_top = torch.maximum(top, scores.amax(-1)).detach()
        p, factor = torch.exp(scores - new_top[..., None]), torch.exp(top - new_top)
        total = total * factor + p.sum(-1)
        sums = sums * factor[..., None] + p @ v[:, :, first : first + 64].float()
        top = new_top
    return (sums / total[..., None]).to(q.dtype), top + total.log()


FLASH = {
    "sizes": {"Sq": range(64, 4097, 64), "Sk": "Sq", "Hkv": "Hq"},
    "head_dims": [16, 32, 64],
    "outputs": ["out", "lse"],
    "backward": False,
}


def test_a_tutorial_flash_kernel_needs_no_adapter():
    report = kernvet.assert_kernel("attention", flash, **FLASH, **FEW)
    assert (report.passed, report.skipped, report.judged) == (60, 0, ("out", "lse"))


def test_a_function_with_the_signature_of_sdpa():
    def sdpa(
        query,
        key,
        value,
        attn_mask=None,
        dropout_p=0.0,
        is_causal=False,
        scale=None,
        enable_gqa=False,
    ):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            return F.scaled_dot_product_attention(
                query,
                key,
                value,
                attn_mask,
                dropout_p,
                is_causal,
                scale=scale,
                enable_gqa=enable_gqa,
            )

    report = kernvet.assert_kernel("attention", sdpa, dtypes=["f32"], **FEW)
    assert (report.skipped, report.unused) == (0, ())


def rmsnorm_(x, weight, eps):
    wide = x.float().clone()
    x.copy_(wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight.float())


def test_an_in_place_kernel():
    report = kernvet.assert_kernel("rmsnorm", rmsnorm_, overwrites=["x"], **FEW)
    assert (report.skipped, report.judged) == (0, ("out", "d_x", "d_gamma"))

    def undeclared(x, weight, eps):
        rmsnorm_(x, weight, eps)
        return x

    report = kernvet.check("rmsnorm", undeclared, backward=False, strides=False, **FEW)
    assert report.findings[0].kind == "memory"


def test_buffers_are_poisoned_and_guarded():
    def into(gate, up, out):
        out.copy_(F.silu(gate.float()) * up.float())

    def short(gate, up, out):
        into(gate[..., :16], up[..., :16], out[..., :16])

    def past(gate, up, out):
        into(gate, up, out)
        np.lib.stride_tricks.as_strided(out.numpy().reshape(-1), [out.numel() + 1])[-1:] = 0

    def one_too_many(gate, up, out):
        into(*map(longer, (gate, up, out)))

    def longer(tensor):
        flat = tensor.numpy().reshape(-1)
        return torch.from_numpy(np.lib.stride_tricks.as_strided(flat, [flat.size + 1]))

    assert kernvet.assert_kernel("swiglu", into, **FEW).judged == ("out",)
    finding = kernvet.check("swiglu", short, **FEW).findings[0]
    assert (finding.case, finding.causes) == ("swiglu dtype=f32 F=17", ("output not overwritten",))
    for overrun in (past, one_too_many):
        report = kernvet.check("swiglu", overrun, dtypes=["f32"], strides=False, **FEW)
        assert report.findings[0].kind == "memory"


def test_kwargs_does_not_keep_gradients_from_being_judged():
    def sound(gate, up, **more):
        return F.silu(gate.double()) * up

    def loses_d_up(gate, up, **more):
        return sound(gate, up.detach())

    def forward_only(gate, up, **more):
        return sound(gate, up).detach()

    def check(kernel):
        return kernvet.check("swiglu", kernel, case="swiglu F=9 backward=true", save_dir=None)

    assert check(sound).judged == ("out", "d_gate", "d_up")
    assert "d_up" in check(loses_d_up).findings[0].message
    assert check(forward_only).judged == ("out",)


def test_a_size_of_none_leaves_its_axis_out():
    def two_axes(gate, up):
        assert gate.ndim == 2
        return F.silu(gate.double()) * up

    kernvet.assert_kernel("swiglu", two_axes, sizes={"B": None}, **FEW)


def test_an_optional_buffer_is_passed_only_on_request():
    seen = set()

    def swiglu(gate, up, out=None, **others):
        seen.add((out is None, "out" in others))
        result = (F.silu(gate.float()) * up.float()).to(gate.dtype)
        return result if out is None else out.copy_(result)

    assert kernvet.assert_kernel("swiglu", swiglu, **FEW).unused == ("out",)
    assert seen == {(True, False)}
    seen.clear()
    kernvet.assert_kernel("swiglu", swiglu, requires=["out"], **FEW)
    assert seen == {(False, False)}


def test_required_inputs_are_always_there():
    def rope(x, cos, sin):
        first, second = x.float().chunk(2, -1)
        cos, sin = cos[: x.shape[2]].float(), sin[: x.shape[2]].float()
        return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)

    assert "pass requires=['cos', 'sin']" in str(kernvet.check("rope", rope, **FEW))
    assert kernvet.assert_kernel("rope", rope, requires=["cos"], **FEW).skipped == 0


def test_a_declared_output_must_be_returned():
    settings = FLASH | FEW
    report = kernvet.check("attention", lambda q, k, v: flash(q, k, v, False, 1)[0], **settings)
    assert report.findings[0].kind == "missing_output" and "did not return lse" in str(report)
    report = kernvet.check("attention", flash, **(settings | {"outputs": []}))
    assert "outputs=['out', " in str(report)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"sizes": {"Hq": [3], "Hkv": [2]}}, ValueError, "Hq=3 and Hkv=2 contradict"),
        ({"sizes": {"Sq": range(5, 5)}}, ValueError, "Sq is range"),
        ({"sizes": {"Sq": []}}, ValueError, "Sq is \\[\\], which holds no size"),
        ({"sizes": {"Sk": "Q"}}, ValueError, "Sk is tied to 'Q'"),
        ({"requires": ["bias"]}, ValueError, "bias is required, but the kernel does not take it"),
        ({"outputs": "out"}, TypeError, r"such as \['out'\]"),
        ({"outputs": ["out", "lsa"]}, ValueError, "the nearest is 'lse'"),
        ({"dtype": ["f32"]}, TypeError, "did you mean 'dtypes'"),
        ({"shrink_budget": "soon"}, ValueError, "kernvet: shrink_budget is 'soon'"),
    ],
)
def test_a_wrong_setting_is_named(settings, error, message):
    with pytest.raises(error, match=message):
        kernvet.check("attention", flash, **settings)


def test_the_command_line_takes_the_same_limits(command):
    options = ["--option=Sq=64:256:64", "--option=Sk=Sq", "--option=Hq=1:2", "--option=Hkv=1:2"]
    status, output = command("check", "attention", "--cases=40", "--seed=1", *options)
    assert status == 0 and " 0 skipped" in output and "Sq=256 Sk=256" in output


def test_load_case_opens_every_released_fixture():
    files = sorted((Path(__file__).parents[2] / "fixtures/golden/format-1").glob("*.safetensors"))
    assert len(files) == 132
    for file in files:
        case = kernvet.load_case(file)
        assert file.name.startswith(case.op)
        if case.op != "quantize":
            assert case["allowance_out"].shape == case["out"].shape
            exact = getattr(kernvet.reference, case.op)(**case.inputs, **case.options)
            np.testing.assert_allclose(exact["out"], case.outputs["out"], rtol=1e-9, atol=1e-12)
    assert kernvet.load_case(files[0], arrays="torch")["q"].dtype == torch.bfloat16
    with pytest.raises(ValueError, match="absent"):
        kernvet.load_case("absent")
