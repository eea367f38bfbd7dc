"""Allowances that are derived from a function, beside the built-in ones for the same inputs.

`pytest -s --full` prints the ratios that docs/reference/evidence.md gives.
"""

import subprocess
from pathlib import Path

import pytest
import torch

import kernvet
from kernvet._own.allowance.expectation import Estimator
from kernvet._own.allowance.precision import Precision
from kernvet._own.runs import run

F = torch.nn.functional
pytestmark = pytest.mark.usefixtures("one_torch_thread")


@kernvet.op(x="T E", gamma="E")
def rmsnorm(x, gamma):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * gamma


@kernvet.op(gate="T F", up="T F")
def swiglu(gate, up):
    return F.silu(gate) * up


@kernvet.op(x="T K", weight="N K", bias="N")
def linear(x, weight, bias):
    return F.linear(x, weight, bias)


@kernvet.op(q="B H Sq D", k="B H Sk D", v="B H Sk D")
def attention(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


SIZES = {
    rmsnorm: "T=24 E=512",
    swiglu: "T=24 F=256",
    linear: "T=48 K=256 N=40 bias=true",
    attention: "Hq=2 Hkv=2 Sq=48 Sk=160 D=32 Dv=32",
}


@pytest.mark.parametrize(
    ("dtype", "own", "built_in"),
    [
        ("f32", "f32", "f32"),
        ("bf16", "default", "eager"),
        pytest.param("f32", "default", "eager", marks=pytest.mark.full),
        pytest.param("f16", "f32", "f32", marks=pytest.mark.full),
        pytest.param("f16", "default", "eager", marks=pytest.mark.full),
        pytest.param("bf16", "f32", "f32", marks=pytest.mark.full),
    ],
)
@pytest.mark.parametrize("op", SIZES, ids=lambda op: op.__name__)
def test_at_most_four_times_the_built_in_ones(op, dtype, own, built_in, root):
    descriptor = f"{op.__name__} {SIZES[op]} dtype={dtype} backward=true precision={built_in}"
    generate = root / "build/bin/kernvet", "fixtures", "generate", ".", "--case", descriptor
    subprocess.run(generate, check=True, capture_output=True)
    case = kernvet.load_case(next(Path().glob("*.safetensors")), arrays="torch")
    inputs = {name: case[name] for name in op.program.drawers}
    tape = run(op.program, inputs, {}, leaves=list(inputs), upstream=lambda *_: case["d_out"])
    dtype_of_case = case["d_out"].dtype
    expected = Estimator(tape, Precision(own, dtype_of_case), {}).expected()
    ratios = {
        name: round(float((each.allowance(dtype_of_case) / case["allowance_" + name]).median()), 2)
        for name, each in expected.items()
    }
    print(op.__name__, dtype, own, ratios)
    assert len(ratios) == len(inputs) + 1
    assert max(ratios.values()) <= 4, ratios
