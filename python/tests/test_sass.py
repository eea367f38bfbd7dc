"""What nvcc made of the kernels. With KERNVET_WERROR, a register spill already fails the build."""

import os
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest

LIBRARY = Path(__file__).parents[2] / "build/optimized/cuda/native/libkernvet_gpu.a"
TOOLS = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin"


@pytest.fixture(scope="module", params=["sm_80", "sm_89", "sm_90"])
def kernels(request):
    """The architecture, and the opcodes of each kernel by its class and variant."""
    if not (TOOLS / "cuobjdump").exists() or b".nv_fatbin" not in LIBRARY.read_bytes():
        pytest.skip("this needs a build with CUDA, and requirements/cuda.txt")
    sass = subprocess.check_output(
        [TOOLS / "cuobjdump", "-sass", "-arch", request.param, LIBRARY],
        env=os.environ | {"NVDISASM_PATH": str(TOOLS)},
        text=True,
    )
    opcodes = {}
    for body in sass.split("Function : ")[1:]:
        name, variant = re.match(r"\w*?entryINS1_\d+(\w+?)(?:IL[ib](\d+))?E", body).groups()
        opcodes[name, int(variant or 0)] = set(re.findall(r"\*/\s+(?:@!?U?P\d )?([A-Z]\w+)", body))
    return request.param, opcodes


def test_no_kernel_touches_local_memory(kernels):
    _, opcodes = kernels
    assert len(opcodes) >= 50
    assert [kernel for kernel, used in opcodes.items() if used & {"LDL", "STL"}] == []


def test_16_bit_products_use_tensor_cores(kernels):
    _, opcodes = kernels
    attention = [each for each in opcodes if each[0] in ("AttentionForward", "AttentionBackward")]
    products = [each for each in attention if each[1] < 20] + [("Gemm", i) for i in range(3, 10)]
    assert len(products) == 27
    for kernel in products:
        assert {"HMMA", "LDSM", "LDGSTS"} <= opcodes[kernel], kernel


def test_fp8_products_use_tensor_cores(kernels):
    arch, opcodes = kernels
    for variant in range(10, 14):
        if arch == "sm_80":
            assert ("Gemm", variant) not in opcodes
        else:  # Hopper has FP8 only in wgmma, so ptxas widens mma.sync's operands
            assert {"sm_89": "QMMA", "sm_90": "HMMA"}[arch] in opcodes["Gemm", variant]
