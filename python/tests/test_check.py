"""The Python API, without torch."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import kernvet

NUMPY = {"arrays": "numpy", "cases": 40, "seed": 1}


def rmsnorm(x, gamma, eps):
    x = x.astype("f8")
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * gamma.astype("f8")


def test_a_sound_kernel_passes_and_sees_the_drawn_strides():
    dense = set()

    def watched(x, gamma, eps):
        dense.add(x.flags.c_contiguous)
        return rmsnorm(x, gamma, eps)

    report = kernvet.check("rmsnorm", watched, **NUMPY)
    assert (report.ok, report.passed, report.failed, report.skipped) == (True, 40, 0, 0), report
    assert dense == {True, False}


def test_a_wrong_lambda_is_shrunk_diagnosed_and_replayed():
    wrong = lambda x, gamma: rmsnorm(x, 1 + gamma.astype("f8"), 1e-6)  # noqa: E731
    report = kernvet.check("rmsnorm", wrong, **NUMPY)
    assert (report.ok, report.failed, report.case, report.causes) == (
        False,
        1,
        "rmsnorm dtype=f32",
        ("1 + gamma",),
    )
    assert not kernvet.check("rmsnorm", wrong, arrays="numpy", case=report.case)
    assert kernvet.check("rmsnorm", wrong, fixed={"gamma_offset": 1}, **NUMPY).ok


def test_only_what_is_named_is_drawn_and_options_come_resolved():
    seen = []

    def attention(q, k, v, scale, bias):
        seen.append((q.shape[-1], v.shape[-1], q.dtype.name, scale, bias is None))
        return kernvet.reference.attention(q, k, v, scale=scale, bias=bias)

    report = kernvet.check("attention", attention, head_dims=[16], dtypes=["bf16"], **NUMPY)
    assert report.ok and report.skipped == 0, report
    assert {each[:3] for each in seen} == {(16, 16, "bfloat16")}
    assert 0.25 in {each[3] for each in seen} and {each[4] for each in seen} == {True, False}


def test_an_exception_is_a_finding_with_its_traceback():
    def fragile(x, gamma):
        return rmsnorm(x, gamma, 1e-6) + 0 // (x.shape[-1] < 5)

    report = kernvet.check("rmsnorm", fragile, **NUMPY)
    assert report.case == "rmsnorm dtype=f32 E=5"
    assert "ZeroDivisionError" in str(report) and "in fragile" in str(report)


def test_no_case_run_is_not_ok():
    def picky(x, gamma):
        raise kernvet.Unsupported("not today")

    report = kernvet.check("rmsnorm", picky, **NUMPY)
    assert (report.ok, report.skipped) == (False, 40) and "not today" in str(report)


def test_mistakes_in_the_call_are_named():
    with pytest.raises(TypeError, match="needs 'factor'"):
        kernvet.check("rmsnorm", lambda x, factor: x, **NUMPY)
    with pytest.raises(ValueError, match="the nearest is 'eps'"):
        kernvet.check("rmsnorm", rmsnorm, fixed={"epss": 1}, **NUMPY)
    with pytest.raises(ValueError, match="unknown op"):
        kernvet.check("rms", rmsnorm, **NUMPY)


def test_ctrl_c_stops_everything():
    def interrupted(x, gamma):
        signal.raise_signal(signal.SIGINT)

    signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # a background job starts with it ignored

    with pytest.raises(KeyboardInterrupt):
        kernvet.check("rmsnorm", interrupted, **NUMPY)
    with pytest.raises(ChildProcessError):
        os.waitpid(-1, os.WNOHANG)


CRASHING = """
import os, kernvet

@kernvet.declare(arrays="numpy")
def crash(gate, up):
    if gate.shape[-1] > 6:
        os.abort()
    return kernvet.reference.swiglu(gate, up)

if __name__ == "__main__":
    kernvet.check("swiglu", crash, seed=1)
"""


def test_a_crash_names_the_command_that_shrinks_it(python, command):
    Path("mine.py").write_text(CRASHING)
    output = python("mine.py")[1]
    assert "swiglu dtype=" in output and "kernvet check swiglu --backend mine.py:crash" in output
    status, output = command(
        "check", "--backend", "mine.py:crash", "--seed=1", "--shrink-budget=5m", "--json=r"
    )
    assert status == 1 and "crashed: signal 6" in output
    assert json.loads(Path("r").read_text())["ops"][0]["failure"]["case"] == "swiglu dtype=f32 F=7"
    assert command("check", "--backend", "mine.py:absent") == (
        2,
        "kernvet: mine.py has no function 'absent'\n",
    )


def with_own_rng(mistake):
    def attention(q, k, v, d_out, causal, dropout_p, seed):
        shape = [*q.shape[:-1], k.shape[-2]]
        rng = np.random.default_rng(0 if mistake == "seed" else seed)
        rate = dropout_p / 2 if mistake == "rate" else round(dropout_p * 256) / 256

        def run(keep):
            return kernvet.reference.attention(
                q, k, v, d_out=d_out, keep=keep, causal=causal, dropout_p=dropout_p
            )

        if mistake in ("heads", "sequences"):
            shape[1 if mistake == "heads" else 0] = 1
        results = run(rng.random(shape) >= rate)
        return (
            run(rng.random(shape) >= rate) | {"out": results["out"]}
            if mistake == "backward"
            else results
        )

    return attention


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (None, "PASS"),
        ("rate", "dropout keeps 8"),
        ("heads", "masks of heads 0 and 1 are not independent"),
        ("sequences", "masks of sequences 0 and 1 are not independent"),
        ("seed", "masks of two seeds are not independent"),
        ("backward", "d_q (f32)"),
    ],
)
def test_dropout_with_an_unknown_rng(mistake, message):
    case = "attention B=2 Hq=2 Sq=40 Sk=50 D=8 Dv=16 backward=true causal=true dropout_p=0.3 seed=5"
    report = kernvet.check("attention", with_own_rng(mistake), arrays="numpy", case=case)
    assert report.ok == (mistake is None) and message in str(report), report


def test_assert_close_and_save_case(command):
    rng = np.random.default_rng(0)
    inputs = {"x": rng.normal(size=(9, 8)).astype("f4").T, "gamma": rng.normal(size=9).astype("f4")}
    out = rmsnorm(**inputs, eps=1e-5).astype("f4")
    kernvet.assert_close("rmsnorm", inputs, {"out": out}, eps=1e-5)
    with pytest.raises(AssertionError, match=r"worst is out\["):
        kernvet.assert_close("rmsnorm", inputs, {"out": out * 1.0001}, eps=1e-5)
    with pytest.raises(AssertionError, match="no output"):
        kernvet.assert_close("rmsnorm", inputs, {})
    with pytest.raises(ValueError, match="the nearest is 'out'"):
        kernvet.assert_close("rmsnorm", inputs, {"otu": out})
    kernvet.save_case(Path("case"), "rmsnorm", inputs | {"out": out}, eps=1e-5)
    assert command("verify", "case")[0] == 0
