"""Every fault in one run, each with its kind, its cause and its remedy."""

import math
import sys
import time
from pathlib import Path

import pytest
import torch

import kernvet

F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("one_torch_thread")

FEW = {"cases": 150, "seed": 1, "small": True}


def attention_with(mistakes):
    def attention(q, k, v, causal, softcap, mask):
        if "crash" in mistakes and q.shape[-1] == 3:
            raise IndexError(f"no kernel for {q.shape}")
        if (
            "tail" in mistakes
            and k.shape[2] > 32
            and k.shape[2] % 32
            and not causal
            and mask is None
        ):
            k, v = (each[:, :, : each.shape[2] // 32 * 32] for each in (k, v))
        options = {"align": "top_left" if "align" in mistakes else "bottom_right"}
        softcap = 0 if "softcap" in mistakes else softcap
        exact = kernvet.reference.attention(
            q, k, v, causal=causal, softcap=softcap, mask=mask, **options
        )
        return torch.from_numpy(exact["out"])

    return attention


def test_three_faults_give_three_findings():
    def rmsnorm(x, gamma, eps, gamma_offset):
        if x.shape[:-1].numel() > 1000:
            raise MemoryError(f"{x.shape} has too many rows")
        x, width = x.double(), x.shape[-1]
        squares = x[..., : width // 32 * 32 if width > 32 else width].square().sum(-1, True)
        return x * torch.rsqrt(squares / width + eps) * gamma.double()

    report = kernvet.check("rmsnorm", rmsnorm, backward=False, keep_going=True, seed=1, small=True)
    assert sorted((each.kind, each.causes) for each in report.findings) == [
        ("exception", ()),
        ("value", ("1 + gamma",)),
        ("value", ("dropped tail",)),
    ], report
    assert report.failed == 3 and report.passed > 100
    assert all(len(each.case.split()) <= 4 for each in report.findings), report


def test_faults_in_attention_are_told_apart():
    wrong = attention_with({"crash", "tail", "softcap"})
    report = kernvet.check(
        "attention", wrong, backward=False, keep_going=True, **FEW | {"cases": 400}
    )
    assert sorted(each.causes for each in report.findings) == [
        (),
        ("dropped tail",),
        ("softcap ignored",),
    ], report


def test_one_fault_is_reported_once():
    wrong = attention_with({"align"})
    report = kernvet.check("attention", wrong, backward=False, keep_going=True, **FEW)
    assert [each.causes for each in report.findings] == [("the other causal alignment",)], report
    assert 'declare fixed={"align": "top_left"}' in str(report)
    kernvet.assert_kernel("attention", wrong, backward=False, conventions="top_left", **FEW)


def test_shrinking_keeps_a_gross_error():
    def rmsnorm(x, gamma, eps):
        x = x.double()
        return x / (x.square().mean(-1, keepdim=True).sqrt() + eps) * gamma.double()

    for seed in range(3):
        report = kernvet.check("rmsnorm", rmsnorm, backward=False, **FEW | {"seed": seed})
        assert float(str(report).split("(error/allowance ")[1].split(")")[0]) >= 50, report
        assert report.causes == ("eps outside the root",)


def eager(q, k, v, causal, scale):
    group = q.shape[1] // k.shape[1]
    scores = q @ k.repeat_interleave(group, 1).mT * scale
    if causal:
        seen = torch.ones(scores.shape[-2:], dtype=torch.bool).tril(k.shape[2] - q.shape[2])
        scores = scores.masked_fill(~seen, -math.inf)
    return torch.softmax(scores, -1, dtype=torch.float32).to(q.dtype) @ v.repeat_interleave(
        group, 1
    )


def test_eager_attention_gets_each_remedy():
    def first_finding(**settings):
        report = kernvet.check("attention", eager, dtypes=["f16"], **settings)
        return report.findings[0].passes_with, report.text

    remedies, text = first_finding(case="attention dtype=f16 Sq=97 Sk=9 Dv=14")
    assert "eager" in remedies and "passes with precision=eager" in text
    assert "empty_nan" in first_finding(case="attention dtype=f16 Sq=2 causal=true")[0]
    declared = {"precision": "eager", "conventions": "empty_nan", "fixed": {"values": "extreme"}}
    assert "scores_fit" in first_finding(**declared, **FEW)[0]


@pytest.mark.full
def test_one_search_finds_all_of_eager_attentions_remedies():
    report = kernvet.check(
        "attention", eager, dtypes=["f16"], keep_going=True, **FEW | {"cases": 300}
    )
    assert "passes with precision=eager" in str(report)
    remedies = [each.passes_with for each in report.findings]
    assert all(remedies) and {"eager", "empty_nan", "scores_fit"} <= set().union(*remedies), report


def test_eager_attention_passes_with_its_remedies():
    kernvet.assert_kernel(
        "attention", eager, precision="eager", conventions=["empty_nan", "scores_fit"], **FEW
    )


def test_nan_is_admitted_in_empty_rows_alone():
    def spoiled(q, k, v, causal, scale):
        out = eager(q, k, v, causal, scale)
        out[:, :, -1:] = math.nan if causal and k.shape[2] > 0 else out[:, :, -1:]
        return out

    settings = {"dtypes": ["f32"], "backward": False, "conventions": "empty_nan"}
    assert kernvet.check("attention", spoiled, **settings, **FEW).findings[0].kind == "non_finite"


def padded_attention(hides):
    def attention(q, k, v, seqlens_k):
        group = q.shape[1] // k.shape[1]
        k, v = (each.double().repeat_interleave(group, 1) for each in (k, v))
        scores = q.double() @ k.mT / math.sqrt(q.shape[-1])
        if hides and seqlens_k is not None:
            hidden = torch.arange(k.shape[2]) >= seqlens_k.view(-1, 1, 1, 1)
            scores = scores.masked_fill(hidden, -math.inf)
        return torch.softmax(scores, -1).nan_to_num(0) @ v

    return attention


def test_nan_in_padding_is_no_proof_that_it_is_attended_to():
    finding = kernvet.check("attention", padded_attention(True), backward=False, **FEW).findings[0]
    assert (finding.kind, finding.causes, finding.passes_with[:1]) == (
        "non_finite",
        (),
        ("finite_padding",),
    )
    settings = {"backward": False, "conventions": "finite_padding"}
    kernvet.assert_kernel("attention", padded_attention(True), **settings, **FEW)
    report = kernvet.check("attention", padded_attention(False), backward=False, **FEW)
    assert (report.causes, report.findings[0].passes_with) == (("seqlens_k ignored",), ())


@pytest.mark.parametrize(
    ("amax_of", "convention"),
    [
        (lambda amax: amax.clamp(min=1e-4), "amax_floor:0.0001"),
        (lambda amax: torch.where(amax == 0, 0, amax.clamp(min=448 * 2.0**-126)), "zero_scale:0"),
    ],
)
def test_a_quantizers_conventions_are_read_from_its_scales(amax_of, convention):
    def quantize(x):
        scale = amax_of(x.float().abs().amax(-1, keepdim=True)) / 448
        codes = x.float() / torch.where(scale == 0, 1, scale)
        return codes.clamp(-448, 448).to(torch.float8_e4m3fn), scale

    settings = {
        "fixed": {"block": [1, 0]},
        "outputs": ["codes", "scale"],
        "sizes": {"R": range(1, 999)},
    }
    report = kernvet.check("quantize", quantize, keep_going=True, **settings, **FEW)
    assert {each.passes_with[0] for each in report.findings} == {convention, "finite_input"}, report
    kernvet.assert_kernel(
        "quantize", quantize, conventions=[convention, "finite_input"], **settings, **FEW
    )


def test_sigmoid_through_tanh():
    def swiglu(gate, up):
        gate = gate.float()
        return gate * (0.5 + 0.5 * torch.tanh(gate / 2)) * up.float()

    assert "tanh_sigmoid" in kernvet.check("swiglu", swiglu, **FEW).findings[0].passes_with
    kernvet.assert_kernel("swiglu", swiglu, precision="tanh_sigmoid", **FEW)


def test_d_p_rounded_through_the_cast_of_p():
    def attention(q, k, v):
        group = q.shape[1] // k.shape[1]
        k, v = (each.float().repeat_interleave(group, 1) for each in (k, v))
        p = torch.softmax(q.float() @ k.mT / math.sqrt(q.shape[-1]), -1)
        return (p.to(q.dtype).float() @ v).to(q.dtype)

    settings = FEW | {"dtypes": ["f16", "bf16"]}
    assert "rounded_dp" in kernvet.check("attention", attention, **settings).findings[0].passes_with
    kernvet.assert_kernel("attention", attention, precision="rounded_dp", **settings)


def test_the_look_of_an_output_is_described():
    def swiglu(gate, up):
        return (F.silu(gate) * up).half().float()

    gate, up = torch.randn(2, 20, 30, generator=torch.Generator().manual_seed(0))
    for out, look in [
        (swiglu(gate, up), "declared f32, but accurate only to about f16"),
        (F.silu(gate) * up * 1.25, "1.25 times the exact answer"),
    ]:
        with pytest.raises(AssertionError, match=look):
            kernvet.assert_close("swiglu", {"gate": gate, "up": up}, out)


def test_the_other_layout():
    def attention(q, k, v, scale):
        return eager(*(each.transpose(1, 2) for each in (q, k, v)), False, scale).transpose(1, 2)

    report = kernvet.check("attention", attention, dtypes=["f32"], **FEW)
    assert report.causes == ("the other layout",) and '{"layout": "bshd"}' in str(report), report


def test_a_traceback_keeps_its_cause():
    def swiglu(gate, up):
        try:
            {}["tile"]
        except KeyError as error:
            raise RuntimeError("no plan") from error

    with pytest.raises(
        AssertionError, match=r"(?s)raised: RuntimeError: no plan.*KeyError: 'tile'"
    ):
        kernvet.assert_kernel("swiglu", swiglu, **FEW)


def test_a_hang_is_ended_in_this_process():
    report = kernvet.check("swiglu", lambda gate, up: time.sleep(60), timeout=0.2, shrink_budget=0)
    assert report.findings[0].kind == "hang"


def test_saved_cases_of_different_kernels_stay_apart():
    for factor in (2, 3):
        kernvet.check("swiglu", lambda gate, up, by=factor: by * gate * up, save_dir="kept", **FEW)
    assert len(list(Path("kept").iterdir())) == 2
    report = kernvet.check("swiglu", lambda gate, up: gate * up, save_dir=None, **FEW)
    assert "saved" not in str(report) and not Path("kernvet-failures").exists()


def test_a_notebook_is_shown_progress(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "pub_thread", None, raising=False)
    kernvet.check("swiglu", lambda gate, up: F.silu(gate.double()) * up, **FEW)
    assert "\rswiglu: 1/150 cases" in capsys.readouterr().err
