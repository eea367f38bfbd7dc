"""Counts the SASS instructions of our CUDA kernels' main loops, beside Triton's. It needs no GPU.

After a build with -DKERNVET_CUDA=ON:  .venv/bin/python bench/count_sass.py [sm_80|sm_89|sm_90]
"""

import os
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

LIBRARY = Path(__file__).parents[1] / "build/optimized/cuda/native/libkernvet_gpu.a"
TOOLS = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin"
PRODUCTS = ("HMMA", "QMMA", "HGMMA")
WORK = (*PRODUCTS, "LDGSTS", "RED", "REDG", "ATOMG")
WIDE_LOADS = ("LDG.128",)
RUN_ELEMENTS = 8
DENSE_ELEMENTS = 32  # of a thread, on the dense path


class Instruction(NamedTuple):
    address: int
    opcode: str
    target: int | None  # of a branch
    goes_on: bool  # the next one may follow it


Code = list[Instruction]


def parse(body: str) -> Iterator[Instruction]:
    for address, guard, opcode, rest in re.findall(
        r"/\*([0-9a-f]{4,})\*/\s+(@!?U?P\d )?([A-Z]\w+)([^;]*);", body
    ):
        target = int(rest.split()[-1], 16) if opcode == "BRA" else None
        goes_on = bool(guard) or "," in rest or opcode not in ("BRA", "EXIT", "RET")
        width = ".128" if opcode == "LDG" and ".128" in rest else ""
        yield Instruction(int(address, 16), opcode + width, target, goes_on)


def disassemble(binary: Path, arch: str) -> dict[str, Code]:
    """By names such as Gemm<6>, or Rope<> for a kernel with no variants."""
    sass = subprocess.check_output(
        [TOOLS / "cuobjdump", "-sass", "-arch", arch, binary],
        env=os.environ | {"NVDISASM_PATH": str(TOOLS)},
        text=True,
    )
    kernels = {}
    for body in sass.split("Function : ")[1:]:
        name = body.split()[0]
        if ours := re.match(r"\w*?entryINS1_(\d+)(\w+)", name):
            variant = re.match(r"ILi(\d+)E", ours[2][int(ours[1]) :])
            name = f"{ours[2][: int(ours[1])]}<{variant[1] if variant else ''}>"
        kernels[name] = list(parse(body))
    return kernels


def plain_path(loop: Code) -> Code:
    """Of the paths that make every product, copy and atomic of a round, the shortest."""
    best: dict[int, tuple[int, int, int]] = {loop[0].address: (0, 0, -1)}  # -work, length, from
    for index, each in enumerate(loop[:-1]):
        if each.address not in best:
            continue
        work, length, _ = best[each.address]
        offer = (work - (each.opcode in WORK), length + 1, index)
        following = [loop[index + 1].address] if each.goes_on else []
        for address in [*following, each.target or 0]:
            if address > each.address:
                best[address] = min(best.get(address, offer), offer)
    path = [loop[-1]] if loop[-1].address in best else []
    while path and (index := best[path[-1].address][2]) >= 0:
        path.append(loop[index])
    return path[::-1]


def count(code: Code, opcodes: tuple[str, ...]) -> int:
    return sum(each.opcode in opcodes for each in code)


def loops_of(code: Code) -> list[Code]:
    return [
        [each for each in code if back.target <= each.address <= back.address]
        for back in code
        if back.target is not None and back.target < back.address
    ]


def main_loop(code: Code) -> Code:
    """The plain path of the shortest loop that has the most products."""
    with_products = [loop for loop in loops_of(code) if count(loop, PRODUCTS)]
    tightest = min(with_products, key=lambda loop: (-count(loop, PRODUCTS), len(loop)))
    if any(0 < count(loop, PRODUCTS) < count(tightest, PRODUCTS) for loop in with_products):
        raise ValueError("the main loop has an inner one, whose rounds cannot be counted")
    return plain_path(tightest)


def per_product(code: Code) -> float:
    path = main_loop(code)
    return len(path) / count(path, PRODUCTS)


def per_element(code: Code) -> float:
    """Of a kernel with no loop: all that it has before its subroutines, on whichever path."""
    end = next(i for i, each in enumerate(code) if each.opcode == "EXIT" and not each.goes_on)
    if any(each.target is not None and each.target < each.address for each in code[:end]):
        raise ValueError("the kernel has a loop")
    return (end + 1) / DENSE_ELEMENTS


def per_looped_element(code: Code) -> float:
    """Of a kernel that loops over runs of a 16-bit type: all of the loop that loads the most."""
    loop = max(loops_of(code), key=lambda loop: (count(loop, WIDE_LOADS), -len(loop)))
    return len(loop) / (RUN_ELEMENTS * count(loop, WIDE_LOADS))


def tritons_kernels(arch: str) -> dict[str, Code]:
    from peers import triton_kernels

    kernels = {}
    for name, binary in triton_kernels.compiled_for(int(arch[3:])).items():
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(binary)
            (kernels[name],) = disassemble(Path(file.name), arch).values()
    return kernels


# At bf16, and for attention D = 128. The numbers are indices into kBuiltTiles and kGemmVariants,
# and on the dense path into kDenseTypes.
LOOPS = {
    "attention forward": "LeanAttention<37>",
    "attention backward": "AttentionBackward<40>",
    "linear": "Gemm<6>",
    "linear, d_x": "Gemm<7>",
    "linear, d_weight": "Gemm<8>",
}
ROWS = {
    "rmsnorm": "DenseRmsNormForward<2>",
    "layernorm": "DenseLayerNormForward<2>",
    "swiglu": "DenseSwiGluForward<2>",
    "swiglu, backward": "DenseSwiGluBackward<2>",
    "cross_entropy, backward": "DenseCrossEntropyBackward<2>",
    "quantize, encoding": "DenseEncode<2>",  # from sm_89 on, as the next
    "quantize, by row": "DenseMeasureAndEncode<2>",
}
LOOPED_ROWS = {"rope": "DenseRope<2>", "cross_entropy": "DenseCrossEntropyForward<2>"}


def main(arch: str = "sm_80") -> None:
    ours = disassemble(LIBRARY, arch)
    # For an sm_90, Triton uses wgmma, which these kernels do not.
    tritons = tritons_kernels(arch) if arch != "sm_90" else {}
    for name, kernel in LOOPS.items():
        for whose, code in (("ours", ours[kernel]), ("Triton", tritons.get(name))):
            if code:
                path = main_loop(code)
                print(
                    f"{name:24} {whose:7} {len(path):5} instructions for "
                    f"{count(path, PRODUCTS):3} HMMA: {per_product(code):.2f} each"
                )
    for rows, measure in ((ROWS, per_element), (LOOPED_ROWS, per_looped_element)):
        for name, kernel in rows.items():
            if kernel in ours:
                print(f"{name:24} ours    {measure(ours[kernel]):.1f} instructions an element")


if __name__ == "__main__":
    main(*sys.argv[1:])
