"""An op as the Python API takes it: a built-in one's name, or the user's own."""

import os
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from kernvet._own.answers import Reference
    from kernvet._own.load.function import OwnFunction

Op: TypeAlias = "str | os.PathLike[str] | OwnFunction"


def is_address(op: object) -> bool:
    """Whether `op` names a file: FILE.py:OP, a KernelBench task, or a definition."""
    text = os.fspath(op) if isinstance(op, str | os.PathLike) else ""
    return text.endswith((".py", ".json")) or ".py:" in text


def reference_of(op: Op, settings: tuple[str, ...] = (), workloads: str = "") -> "Reference | None":
    """Returns None for a built-in op. `settings` hold NAME=VALUE words for a task's sizes."""
    if isinstance(op, str | os.PathLike):
        if not is_address(op):
            return None
        from kernvet._own.answers import Reference
        from kernvet._own.load.address import load

        return Reference(load(os.fspath(op), settings, workloads))
    if not hasattr(type(op), "reference"):
        raise TypeError(
            f"the op is {op!r}; pass a built-in op's name, or a function under @kernvet.op(x='T E')"
        )
    from kernvet._own.answers import Reference

    reference: Reference = op.reference or Reference(op.program)
    op.reference = reference
    return reference
