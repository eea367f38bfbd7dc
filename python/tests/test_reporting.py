"""What a verdict says, and how soon it says it."""

import itertools
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import kernvet

F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("one_torch_thread")

FEW = {"cases": 30, "seed": 1, "small": True, "backward": False, "save_dir": None}


def activate(gate, up):
    return (F.silu(gate.double()) * up.double()).to(gate.dtype)


def scaled_by(factor):
    return lambda gate, up: (F.silu(gate.double()) * up.double() * factor).to(gate.dtype)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_pass_says_how_fine_it_was(dtype):
    report = kernvet.assert_kernel("swiglu", activate, dtypes=[dtype], **FEW)
    finest = report.resolution[dtype]["out"]
    assert finest < {"f32": 1e-5, "bf16": 0.02}[dtype]
    assert f"error that would fail, in {dtype}: out {finest:.1e}\n" in report.text
    wrong = kernvet.check(
        "swiglu", scaled_by(1 + 3 * finest), dtypes=[dtype], shrink_budget=0, **FEW
    )
    assert wrong.findings[0].kind == "value"


WRONG = """
import kernvet

@kernvet.declare(arrays="numpy", backward=False)
def kernel(gate, up):
    return gate * 0 + 1000
"""


def test_a_failure_is_printed_at_once_and_outlasts_ctrl_c():
    Path("mine.py").write_text(WRONG)
    arguments = "check", "swiglu", "--backend=mine.py:kernel", "--cases=1", "--seed=1", "--json=r"
    with subprocess.Popen(
        [sys.executable, "-m", "kernvet", *arguments], stdout=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stdout if line.startswith("FAIL swiglu: case 1 failed"))
        process.send_signal(signal.SIGINT)
        rest = process.stdout.read()
    assert process.returncode == 1
    assert "found:  swiglu " in rest and "replay: " in rest and "no known mistake" not in rest
    assert '"failed": 1' in Path("r").read_text()


def test_an_interrupted_check_shows_its_failure(capfd):
    calls = itertools.count()

    def kernel(gate, up):
        if next(calls) > 0:
            raise KeyboardInterrupt
        return gate * 0 + 1000

    with pytest.raises(KeyboardInterrupt):
        kernvet.check("swiglu", kernel, **FEW | {"cases": 1})
    assert "FAIL swiglu: case 1 failed" in capfd.readouterr().err


def test_explaining_keeps_to_the_budget():
    calls = []

    def slow_reference(x):
        time.sleep(0.05 if calls else 0)
        return x.exp()

    def kernel(x):
        calls.append(time.monotonic())
        return x.exp() * 1.01

    op = kernvet.op(x="T E")(slow_reference)
    report = kernvet.check(op, kernel, dtypes=["f32"], shrink_budget=0.3, **FEW | {"cases": 1})
    assert report.findings[0].kind == "value"
    assert time.monotonic() - calls[0] < 2


def test_another_failure_the_second_time_is_no_race():
    calls = itertools.count()

    def kernel(gate, up):
        if next(calls) > 0:
            raise MemoryError("no room")
        return gate * 0 + 1000

    report = kernvet.check("swiglu", kernel, **FEW | {"cases": 1})
    assert report.findings[0].kind == "value"
    assert "MemoryError: no room" in report.text and "a race" not in report.text


@pytest.mark.parametrize("values", [[1, 2, 3, 4], [0.5, 1.5, 2.5, 3.5], ["a", "b", "c", "d"]])
@pytest.mark.parametrize("raising", [0, 1])
def test_keep_going_avoids_only_the_value_at_fault(values, raising):
    @kernvet.op(x="N", variant=values)
    def twice(x, variant):
        return 2 * x

    def kernel(x, variant):
        if variant == values[raising]:
            raise RuntimeError("fault A")
        return x * (np.nan if variant == values[3] else 2)

    report = kernvet.check(twice, kernel, keep_going=True, dtypes=["f32"], shrink_budget=2, **FEW)
    assert sorted(each.kind for each in report.findings) == ["exception", "non_finite"], report
    assert report.passed > 20


def test_a_remedy_names_the_wrong_formula_that_it_would_hide():
    def kernel(gate, up):
        return (F.gelu(gate.float(), approximate="tanh") * up.float()).to(gate.dtype)

    report = kernvet.check("swiglu", kernel, dtypes=["bf16"], fixed={"activation": "gelu"}, **FEW)
    assert "gelu_tanh" in report.text and "accurate only to" not in report.text
    remedies = [line for line in report.text.splitlines() if "remedy:" in line]
    assert all("gelu_tanh" in line for line in remedies), report


def test_a_kernel_that_reads_freed_pages_is_told_of_finite_padding():
    def kernel(q, k, v, block_table, seqlens_k, window):
        paging = {"block_table": block_table, "seqlens_k": seqlens_k}
        out = kernvet.reference.attention(q, k, v, window=window, **paging)["out"]
        first_pages = block_table[seqlens_k >= k.shape[2], :1].long()
        return torch.from_numpy(out) + 0 * v[first_pages].sum()

    settings = {"requires": ["block_table"], "fixed": {"layout": "bhsd"}, "dtypes": ["f32"]}
    settings |= {"sizes": {"Sq": [1], "page": [4]}, "strides": False}
    finding = kernvet.check("attention", kernel, **FEW | settings | {"cases": 100}).findings[0]
    assert "freed_pages=true" in finding.case
    assert (finding.causes, finding.passes_with) == ((), ("finite_padding",))


def with_buffers(count):
    """Returns its results in a ring of so many buffers."""
    ring = itertools.cycle([torch.empty(1 << 20) for _ in range(count)])

    def kernel(gate, up):
        return next(ring)[: gate.numel()].view(gate.shape).copy_(activate(gate, up))

    return kernel


@pytest.mark.parametrize("count", [1, 2])
def test_a_result_that_a_later_call_overwrites_fails(count):
    settings = {"dtypes": ["f32"], "backward": False}
    report = kernvet.check("swiglu", with_buffers(count), **FEW | settings)
    assert report.findings[0].kind == "memory"
    assert "reuses the memory of an earlier result" in report.text
    replay = kernvet.check("swiglu", with_buffers(count), case=report.case, **settings)
    assert replay.findings[0].kind == "memory"


ONE_BUFFER = """
import numpy, kernvet
buffers = {}

@kernvet.declare(arrays="numpy", backward=False, dtypes=["f32"])
def kernel(gate, up):
    out = buffers.setdefault(gate.shape, numpy.empty(gate.shape, "f"))
    out[...] = kernvet.reference.swiglu(gate, up)["out"]
    return out
"""


def test_the_command_replays_an_overwritten_result(command):
    Path("mine.py").write_text(ONE_BUFFER)
    check = "check", "swiglu", "--backend=mine.py:kernel", "--shrink-budget=0"
    status, text = command(*check, "--small", "--seed=1")
    assert status == 1 and "changed out as the call before it had returned it" in text
    assert command(*check, "--case", text.split("--case '")[1].split("'")[0])[0] == 1


def test_results_in_the_cases_own_memory_raise_no_alarm():
    def into_buffer(gate, up, out):
        return {"out": out.copy_(activate(gate, up))[...]}

    def in_place(gate, up):
        return gate.copy_(activate(gate, up))

    kernvet.assert_kernel("swiglu", into_buffer, **FEW)
    kernvet.assert_kernel("swiglu", in_place, overwrites=["gate"], **FEW)
