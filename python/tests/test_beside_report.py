"""The PyTorch side of scripts/gpu_check.sh, here on the CPU."""

import pytest

CASES = [
    "attention Hq=4 Hkv=2 Sq=32 Sk=32 D=16 Dv=16 causal=true backward=true",
    "rmsnorm T=8 E=32 backward=true",
    "layernorm T=8 E=32 gamma=true beta=true backward=true",
    "cross_entropy T=8 V=32 backward=true",
    "grouped_matmul G=2 T=8 K=16 N=32 groups=even",
    "rope H=2 S=8 D=16 dtype=bf16 backward=true",
    "swiglu T=8 F=32 backward=true",
    "quantize R=8 C=32",
    "linear T=8 K=16 N=32 backward=true",
    "scaled_matmul M=16 K=32 N=16",
    "layer T=8 E=32 D=8 F=48 pairs=4 num_heads=4 num_kv_heads=2 backward=true",
]


@pytest.mark.full
def test_every_op_gets_a_ratio(command, python, root):
    assert command("report", "-o", "r", "--cases", 3, "--case", ";".join(CASES))[0] == 0
    status, output = python(root / "bench/beside_report.py", "r/report.json", "--device", "cpu")
    assert status == 0, output
    assert [output.count(f"x {peer}") for peer in ("flash", "eager", "_scaled_mm", "bmm")] == [
        1,
        8,
        1,
        1,
    ]
    assert "cuDNN cannot run it" in output
