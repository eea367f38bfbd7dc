"""What nvcc made of the kernels. With KERNVET_WERROR, a register spill already fails the build."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

BENCH = Path(__file__).parents[2] / "bench"
sass = SimpleNamespace(**runpy.run_path(BENCH / "count_sass.py"))
MMA_ATTENTION = ("AttentionForward", "LeanAttention", "AttentionBackward")


def kernels_for(arch):
    assert b".nv_fatbin" in sass.LIBRARY.read_bytes(), "this needs a build with -DKERNVET_CUDA=ON"
    return sass.disassemble(sass.LIBRARY, arch)


# Disassembling is slow, so each architecture has one test.
@pytest.mark.full
@pytest.mark.parametrize("arch", ["sm_80", "sm_89", "sm_90"])
def test_kernels_use_tensor_cores_and_no_local_memory_and_their_loops_are_lean(arch):
    kernels = kernels_for(arch)
    opcodes = {name: {each.opcode for each in code} for name, code in kernels.items()}
    assert len(opcodes) >= 80
    assert [name for name, used in opcodes.items() if used & {"LDL", "STL"}] == []

    attention = [f"{kind}<{i}>" for kind in MMA_ATTENTION for i in range(46)]
    in_f32 = [f"<{i}>" for i in range(20, 26)]
    products = [name for name in attention if name in opcodes and not name.endswith(tuple(in_f32))]
    assert len(products) == 34
    for name in [*products, *(f"Gemm<{i}>" for i in range(3, 10))]:
        assert {"HMMA", "LDSM", "LDGSTS"} <= opcodes[name], name
    for name in (f"Gemm<{i}>" for i in range(10, 14)):
        if arch == "sm_80":
            assert name not in opcodes
        else:  # Hopper has FP8 only in wgmma, so ptxas widens mma.sync's operands
            assert {"sm_89": "QMMA", "sm_90": "HMMA"}[arch] in opcodes[name]

    each_product = {name: sass.per_product(kernels[kernel]) for name, kernel in sass.LOOPS.items()}
    assert each_product.pop("attention backward") <= 5
    assert max(each_product.values()) <= 4
    assert each_product["linear"] <= 2.77
    assert sass.per_element(kernels[sass.ROWS["rmsnorm"]]) <= 15
    for name in ("swiglu", "cross_entropy, backward"):
        assert sass.per_element(kernels[sass.ROWS[name]]) <= 16, name
    for kernel in sass.LOOPED_ROWS.values():
        assert sass.per_looped_element(kernels[kernel]) <= 10, kernel
    if arch == "sm_90":
        assert_hoppers_products_overlap(kernels)


def assert_hoppers_products_overlap(kernels):
    hoppers = [code for name, code in kernels.items() if name.startswith("HopperAttention")]
    assert len(hoppers) == 6
    for code in hoppers:
        assert {"HGMMA", "UTMALDG", "USETMAXREG"} <= {each.opcode for each in code}
        # The source has four fences and four waits. Serializing adds both to every product.
        assert sass.count(code, ("WARPGROUP",)) == 8


def test_the_plain_path_does_all_the_work_by_the_shortest_way():
    lines = [
        "NOP",
        "@P0 BRA 0x30",
        "LDGSTS",
        "@P1 BRA 0x60",
        "FMUL",
        "FMUL",
        "HMMA",
        "@P2 BRA 0x10",
    ]
    code = list(sass.parse("".join(f"/*{16 * i:04x}*/ {line} ;" for i, line in enumerate(lines))))
    assert [each.opcode for each in sass.main_loop(code)] == ["BRA", "LDGSTS", "BRA", "HMMA", "BRA"]
