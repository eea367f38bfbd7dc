"""Checks transformer kernels against a float64 reference, with no tolerance to pick."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernvet import reference
from kernvet._cases import Case, assert_close, load_case, save_case
from kernvet._check import Finding, Report, assert_kernel, check
from kernvet._core import Unsupported, __version__
from kernvet._gpu.emulation import KernelFault, emulate
from kernvet._kernel.settings import declare

if TYPE_CHECKING:
    from kernvet._own.load.function import Input, op

__all__ = [
    "Case",
    "Finding",
    "Input",
    "KernelFault",
    "Report",
    "Unsupported",
    "__version__",
    "assert_close",
    "assert_kernel",
    "check",
    "declare",
    "emulate",
    "get_include",
    "load_case",
    "op",
    "reference",
    "save_case",
]


def get_include() -> str:
    """The folder that holds kernvet/plugin.h, for a compiler's -I."""
    return str(Path(__file__).parent / "include")


def __getattr__(name: str) -> Any:
    """These are imported on first use, since torch is optional and slow to import."""
    if name in ("op", "Input"):
        return getattr(importlib.import_module("kernvet._own.load.function"), name)
    if name == "torch":
        return importlib.import_module("kernvet.torch")
    raise AttributeError(f"module 'kernvet' has no attribute {name!r}")
