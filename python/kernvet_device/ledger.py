"""The record of what ran on the emulated GPU. support/gpu_ledger.h describes its format."""

import os
from collections import Counter
from typing import NamedTuple

FINDINGS = ("memory", "race", "exception", "hang")
GAP, TIMING, NOTE = "lacking", "timing", "note"
_LAUNCH = "launch"
_COUNTS = ("launches", "instructions", "tensor_core_steps", "bank_conflicts", "global_sectors")
_VARIABLE = "KERNVET_LEDGERS"


class Entry(NamedTuple):
    kind: str
    text: str


class Ledger:
    """While it is entered, it records what this process does, and the processes that it starts."""

    def __init__(self) -> None:
        self._file: int | None = None
        self._unread = b""
        self._counts = Counter(dict.fromkeys(_COUNTS, 0))
        self._entries: list[Entry] = []

    def __enter__(self) -> "Ledger":
        self._file = os.memfd_create("kernvet ledger")
        self._path = f"/proc/{os.getpid()}/fd/{self._file}"
        os.environ[_VARIABLE] = f"{self._path} {os.environ.get(_VARIABLE, '')}"
        return self

    def __exit__(self, *_: object) -> None:
        others = [each for each in os.environ.pop(_VARIABLE, "").split() if each != self._path]
        if others:
            os.environ[_VARIABLE] = " ".join(others)
        self._read()
        if self._file is not None:
            os.close(self._file)
        self._file = None

    def _read(self) -> None:
        while self._file is not None and (more := os.read(self._file, 1 << 20)):
            *entries, self._unread = (self._unread + more).split(b"\0")
            for entry in entries:
                kind, _, text = entry.decode(errors="backslashreplace").partition(" ")
                if kind == _LAUNCH:
                    words = text.split()
                    self._counts.update(dict(zip(words[::2], map(int, words[1::2]), strict=True)))
                else:
                    self._entries.append(Entry(kind, text))

    def counts(self) -> dict[str, int]:
        self._read()
        return dict(self._counts)

    def entries(self, *kinds: str) -> list[Entry]:
        self._read()
        return [each for each in self._entries if each.kind in kinds]

    def stops(self) -> list[Entry]:
        """The findings and gaps. All but the first may be only its consequences."""
        return self.entries(*FINDINGS, GAP)
