"""Blackwell on the emulated GPU, in code that Triton, CUTLASS and FlashAttention-4 made."""

import json
import os
import runpy
import sysconfig
from pathlib import Path

import pytest

import kernvet

ROOT = Path(__file__).parents[2]
CUTLASS = Path(sysconfig.get_path("purelib")) / "cutlass_library/source/include"
CUTE = ROOT / ".venv/cute"
pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")
FEW = {"cases": 6, "seed": 1, "save_dir": None, "shrink_budget": 0.1}


def example(name):
    """A fresh copy for each test, since a kernel stays loaded."""
    return runpy.run_path(str(ROOT / f"examples/triton_{name}.py"))


@pytest.mark.parametrize("gpu", ["sm_100", "sm_120"])
@pytest.mark.parametrize(
    ("op", "function", "dtype"), [("linear", "linear", "bf16"), ("scaled_matmul", "mxfp4", "e2m1")]
)
def test_tritons_products_pass(gpu, op, function, dtype):
    kernel = example("blackwell")[function]
    report = kernvet.check(op, kernel, device=f"emulated:{gpu}", dtypes=[dtype], **FEW)
    assert report.ok, report
    assert report.counts["tensor_core_steps"] > 0


def check_attention():
    settings = {"device": "emulated:sm_100", "dtypes": ["bf16"], "head_dims": [64], **FEW}
    return kernvet.check("attention", example("hopper")["attention"], **settings)


def test_tritons_attention_passes():
    report = check_attention()
    assert report.ok, report


@pytest.mark.parametrize(
    ("pattern", "kind", "words"),
    [
        (r"tcgen05.wait::st.sync.aligned", "race", "no tcgen05.wait::st"),
        (r"tcgen05.dealloc\S+ [^;]+", "memory", "no tcgen05.dealloc"),
    ],
    ids=["wait", "leak"],
)
def test_what_is_taken_out_of_tritons_attention_is_traced_to_its_line(
    change_ptx, pattern, kind, words
):
    change_ptx(pattern, "pmevent 0")
    (finding,) = check_attention().findings
    assert (finding.kind, words in finding.message) == (kind, True), finding.message
    assert "triton_hopper.py:" in finding.message


def test_mxfp8_gets_powers_of_two_as_its_scales():
    import torch

    def product(a, b, a_scale, b_scale):
        def dequantized(codes, scale):
            exponents = scale.to(torch.float8_e8m0fnu)
            return codes.double() * exponents.double().repeat_interleave(32, 1)[:, : codes.shape[1]]

        return dequantized(a, a_scale) @ dequantized(b, b_scale).T

    fixed = {"a_format": "e4m3", "b_format": "e4m3", "scale_rule": "mx"}
    report = kernvet.check("scaled_matmul", product, fixed=fixed, **FEW | {"cases": 30})
    assert report.ok, report


@pytest.mark.full
@pytest.mark.parametrize(
    ("form", "gpu"),
    [
        ("HOPPER", "sm_90"),
        ("CLUSTERED_HOPPER", "sm_90"),
        ("BLACKWELL", "sm_100"),
        ("BLACKWELL_PAIRS", "sm_100"),
    ],
)
def test_cutlass_gemms_pass(command, monkeypatch, form, gpu):
    monkeypatch.setenv("NVCC_APPEND_FLAGS", f'-I"{CUTLASS}" -DNDEBUG -D{form}')
    plugin = ROOT / "python/tests/cuda/cutlass_gemm.cu"
    status, output = command(
        "check", "--backend", plugin, "--device", f"emulated:{gpu}", "--cases", 100, "--seed", 1
    )
    assert (status, "PASS linear: 100 cases" in output) == (0, True), output


@pytest.fixture
def flash_attention_4(monkeypatch):
    for folder in (CUTE, CUTE / "nvidia_cutlass_dsl/dsl_packages"):
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    return f"{ROOT}/examples/flash_attention_4.py:attention"


# One ratio of heads, since it compiles again for each.
@pytest.mark.full
@pytest.mark.parametrize("gpu", ["sm_90", "sm_100"])
def test_flash_attention_4_passes(command, flash_attention_4, gpu):
    pins = ("--option", "Hq=4", "--option", "Hkv=2", "--option", "causal=true")
    settings = ("--device", f"emulated:{gpu}", "--cases", 20, "--seed", 1, *pins)
    status, output = command("check", "--backend", flash_attention_4, *settings)
    assert (status, "PASS attention: 20 cases" in output) == (0, True), output
    assert "d_q" in output


@pytest.mark.full
def test_a_report_sets_our_attention_beside_flash_attention_4(command, flash_attention_4):
    backends = ("--backend", "cuda-ptx", "--backend", flash_attention_4)
    settings = ("--device", "emulated:sm_100", "--cases", 3, "--budget", "20m")
    status, output = command("report", "attention", "-o", "out", *backends, *settings)
    assert status == 0, output
    accuracy = json.loads(Path("out/report.json").read_text())["accuracy"]
    assert len({row["backend"] for row in accuracy}) == 2
