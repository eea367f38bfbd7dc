"""Checks transformer kernels against a float64 reference, with no tolerance to pick."""

import importlib
from typing import Any

from kernvet import reference
from kernvet._cases import assert_close, save_case
from kernvet._check import Report, check
from kernvet._core import Unsupported
from kernvet._kernel import declare

__all__ = ["Report", "Unsupported", "assert_close", "check", "declare", "reference", "save_case"]


def __getattr__(name: str) -> Any:
    if name == "torch":  # on first use, since torch is optional and slow to import
        return importlib.import_module("kernvet.torch")
    raise AttributeError(f"module 'kernvet' has no attribute {name!r}")
