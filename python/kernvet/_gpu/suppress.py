"""Hands the emulator the lines at which it passes over findings; see its environment.h."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence

_VARIABLE = "KERNVET_SUPPRESS"


def suppress(lines: Sequence[str]) -> None:
    """Holds for this process and its children. Raises ValueError for what is not FILE:LINE."""
    for each in [lines] if isinstance(lines, str) else lines:
        if not isinstance(each, str) or not re.fullmatch(r".+:[1-9][0-9]{0,8}", each):
            raise ValueError(f"cannot suppress {each!r}: expected FILE:LINE, such as mine.py:12")
        os.environ[_VARIABLE] = f"{each}\n{os.environ.get(_VARIABLE, '')}"


@contextlib.contextmanager
def suppressing(lines: Sequence[str]) -> Iterator[None]:
    before = os.environ.get(_VARIABLE)
    try:
        suppress(lines)
        yield
    finally:
        if before is None:
            os.environ.pop(_VARIABLE, None)
        else:
            os.environ[_VARIABLE] = before
