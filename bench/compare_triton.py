"""Runs the Triton kernels of examples/ on the GPU and on the emulator, and compares their results.

A matrix product must give the same bits, since the emulator follows the tensor cores' rounding. The
others have approximate instructions, and may differ by one step of bf16 at their largest value.
"""

import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import kernvet


def calls(arch: int) -> Iterator[tuple[str, str, list[Any]]]:
    """Each example's module, its function, and arguments whose sizes fill no whole tile."""

    def drawn(*shape: int) -> torch.Tensor:
        return torch.randn(shape).bfloat16()

    yield "triton_rmsnorm", "rmsnorm", [drawn(33, 1000), drawn(1000), 1e-6]
    for hopper in [""] + ["triton_hopper"] * (arch == 90):
        yield hopper or "triton_matmul", "linear", [drawn(200, 1000), drawn(136, 1000)]
        for causal in (False, True):
            q, k, v = drawn(2, 4, 150, 64), drawn(2, 2, 200, 64), drawn(2, 2, 200, 64)
            yield hopper or "triton_attention", "attention", [q, k, v, causal, 0.125]


def main() -> int:
    sys.path.append(str(Path(__file__).parents[1] / "examples"))
    torch.manual_seed(1)
    major, minor = torch.cuda.get_device_capability()
    arch, failures = 10 * major + minor, 0
    for module, name, arguments in calls(arch):
        function = getattr(importlib.import_module(module), name)
        on_gpu = function(*(x.cuda() if torch.is_tensor(x) else x for x in arguments)).cpu().float()
        with kernvet.emulate(f"sm_{arch}"):
            emulated = function(*arguments).float()
        apart = float((on_gpu - emulated).abs().max() / emulated.abs().max())
        agrees = apart <= (0 if name == "linear" else torch.finfo(torch.bfloat16).eps)
        failures += not agrees
        print(
            f"{'PASS' if agrees else 'FAIL'} {module}:{name}: "
            f"{(on_gpu == emulated).float().mean():.2%} of the elements are equal, "
            f"and the others at most {apart:.2g} of the largest value apart"
        )
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
