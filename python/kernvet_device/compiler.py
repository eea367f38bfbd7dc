"""Builds a shared library that must fit a package which is installed on this machine.

The library is kept in the cache, so only the first run with a given package waits for it.
"""

import fcntl
import hashlib
import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from kernvet_device.library import cache_folder


class BuildError(Exception):
    """Says why a library could not be built."""


def built_library(name: str, contents: bytes, arguments: Sequence[str]) -> Path:
    """The path of the library, which is built first if the cache has none for these contents."""
    library = cache_folder() / "libraries" / hashlib.sha256(contents).hexdigest()[:16] / name
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        # Of several processes that start together, one compiles and the others wait for it.
        with library.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not library.exists():
                _compile(library, arguments)
    return library


def _compile(library: Path, arguments: Sequence[str]) -> None:
    unfinished = library.with_suffix(f".{os.getpid()}.tmp")
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    command = [*compiler, "-shared", "-fPIC", *arguments, "-o", str(unfinished)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise BuildError(f"{compiler[0]} was not found; install g++, or set CXX") from None
    if done.returncode != 0:
        lines = done.stderr.splitlines() or [f"status {done.returncode}"]
        first_error = next((line for line in lines if "error" in line), lines[-1])
        raise BuildError(f"{compiler[0]} failed: {first_error}")
    unfinished.replace(library)
