"""Checks transformer kernels against a float64 reference, with no tolerance to pick."""

import importlib
from typing import Any

from kernvet import reference
from kernvet._cases import Case, assert_close, load_case, save_case
from kernvet._check import Finding, Report, assert_kernel, check
from kernvet._core import Unsupported
from kernvet._settings import declare

__all__ = [
    "Case",
    "Finding",
    "Report",
    "Unsupported",
    "assert_close",
    "assert_kernel",
    "check",
    "declare",
    "load_case",
    "reference",
    "save_case",
]


def __getattr__(name: str) -> Any:
    if name == "torch":  # on first use, since torch is optional and slow to import
        return importlib.import_module("kernvet.torch")
    raise AttributeError(f"module 'kernvet' has no attribute {name!r}")
