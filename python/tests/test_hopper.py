"""Hopper's instructions on the emulated GPU: first in code that others made, and then in ours."""

import functools
import runpy
from pathlib import Path

import pytest

import kernvet

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")
# One type and one head size, since Triton compiles again for each.
FEW = {"device": "emulated:sm_90", "dtypes": ["bf16"], "cases": 10, "seed": 1, "save_dir": None}


@pytest.fixture
def example():
    """A fresh copy for each test, since a kernel stays loaded."""
    return runpy.run_path(str(ROOT / "examples/triton_hopper.py"))


def test_tritons_product_passes_with_descriptors_from_the_host(example):
    report = kernvet.check("linear", example["linear"], **FEW)
    assert report.ok, report
    assert report.counts["tensor_core_steps"] > 0


def test_tritons_attention_passes_with_descriptors_made_on_the_device(example):
    report = kernvet.check("attention", example["attention"], head_dims=[128], **FEW)
    assert report.ok, report


@pytest.mark.parametrize(
    ("pattern", "replacement", "kind", "words"),
    [
        (r"wgmma.wait_group.sync.aligned 0;", "", "race", "uses the result of a wgmma"),
        (r"wgmma.wait_group.sync.aligned 1;", "", "race", "wgmma may still be reading"),
        (r"(mbarrier.init\S+ \S+), 1;", r"\1, 2;", "hang", "1 of its 2 arrivals"),
        (r"(expect_tx.*), 16384;", r"\1, 8192;", "race", "may still be writing"),
        (r"fence.proxy.async.shared::cta;", "", "race", "no fence.proxy.async"),
        (r"cp.async.bulk.wait_group\s+0;", "", "race", "no thread waits for"),
    ],
    ids=["last_wait", "loops_wait", "arrivals", "bytes", "proxy_fence", "stores_wait"],
)
def test_a_fault_in_tritons_product_is_traced_to_its_line(
    example, change_ptx, pattern, replacement, kind, words
):
    import torch

    change_ptx(pattern, replacement)
    x = torch.ones(64, 320, dtype=torch.bfloat16)
    with kernvet.emulate("sm_90"), pytest.raises(kernvet.KernelFault, match=words) as raised:
        example["linear"](x, x)
    assert raised.value.kind == kind
    assert "triton_hopper.py:" in str(raised.value)


def test_a_descriptor_made_on_the_device_needs_its_fence(example, change_ptx):
    change_ptx(r"fence.proxy.tensormap::generic.acquire.*;", "pmevent 0;")
    (finding,) = kernvet.check(
        "attention", example["attention"], head_dims=[128], shrink_budget=0.1, **FEW
    ).findings
    assert (finding.kind, "no fence.proxy.tensormap" in finding.message) == ("race", True)


def in_pairs(example, kernel):
    example[kernel].run = functools.partial(example[kernel].run, num_ctas=2)


def test_tritons_product_passes_in_clusters(example):
    in_pairs(example, "multiply")
    report = kernvet.check("linear", example["linear"], **FEW)
    assert report.ok, report


@pytest.mark.parametrize("is_mended", [False, True])
def test_tritons_attention_in_clusters_needs_a_barrier_that_triton_leaves_out(
    example, change_ptx, is_mended
):
    in_pairs(example, "attend")
    if is_mended:
        barrier = "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;"
        change_ptx(r"bar.sync\s+0;(?=\s+ld.shared::cluster)", barrier)
    report = kernvet.check(
        "attention", example["attention"], head_dims=[64], shrink_budget=0.1, **FEW
    )
    assert report.ok == is_mended, report
    for finding in report.findings:
        assert finding.kind == "race"
        assert "of the block with rank" in finding.message
        assert "sums = tl.dot(" in finding.message


@pytest.mark.parametrize("mask", [3, 1])
def test_a_gluon_multicast_needs_the_right_mask(change_ptx, mask):
    import torch

    spread = runpy.run_path(str(ROOT / "python/tests/gluon_multicast.py"))["spread"]
    change_ptx(r"(multicast::cluster.*\]), \S+;", rf"\1, {mask};")
    x = torch.randn(32, 64, dtype=torch.float16)
    with kernvet.emulate("sm_90"):
        if mask == 3:
            assert torch.equal(spread(x), x)
            return
        with pytest.raises(
            kernvet.KernelFault, match=r"gluon_multicast.py:\d+: tma.async_load"
        ) as raised:
            spread(x)
    assert raised.value.kind in ("hang", "race")


def test_sizes_of_one_op_do_not_stop_a_function_whose_names_fit_two(command):
    Path("mine.py").write_text(
        "import kernvet\n"
        "@kernvet.declare(arrays='numpy', dtypes=['f32'], sizes={'K': [8]})\n"
        "def product(x, weight): return x @ weight.T\n"
    )
    status, output = command("check", "--backend", "mine.py:product", "--cases", 3)
    assert (status, "PASS linear" in output) == (0, True), output


def test_our_warp_specialized_kernel_passes(command):
    status, output = command(
        "check", "--backend", "cuda-ptx:hopper", "--cases", 40, "--seed", 1, "--counts"
    )
    assert (status, "PASS attention: 40 cases" in output) == (0, True), output
    assert " 0 bank conflicts" in output


@pytest.mark.parametrize(
    "case",
    [
        "B=2 Hq=3 Sq=50 Sk=700 D=128 Dv=128 seqlens_k=700,141 causal=true",  # NaN behind the keys
        "Sq=2 Sk=1100 D=256 Dv=136 sinks=true",  # split among blocks
        "B=2 Hq=2 Hkv=2 Sq=9 Sk=9 D=64 Dv=64 strides.k=broadcast0 strides.v=broadcast1",
    ],
)
def test_our_warp_specialized_kernel_takes_its_edges(command, case):
    status, output = command(
        "check", "--backend", "cuda-ptx:hopper", "--case", f"attention dtype=f16 {case}"
    )
    assert status == 0, output
