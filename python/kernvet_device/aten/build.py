"""Compiles on_host.cpp against the installed PyTorch, whose C++ interface differs in each release.

The library is kept in the cache, so only the first run with a given PyTorch waits for it.
"""

import fcntl
import hashlib
import os
import shlex
import subprocess
from pathlib import Path

import torch

from kernvet_device.library import cache_folder

SOURCE = Path(__file__).with_name("on_host.cpp")
OLDEST_TORCH = "2.8"


class BuildError(Exception):
    """Says why the library could not be built."""


def built_library() -> Path:
    """The path of the library, which is compiled first if the cache lacks it."""
    if torch.__version__ < OLDEST_TORCH:
        raise BuildError(
            f"it needs PyTorch {OLDEST_TORCH} or later, and this is {torch.__version__}"
        )
    release = f"{torch.__version__} {torch.version.git_version}".encode()
    code = SOURCE.read_bytes() + SOURCE.with_name("on_stream.h").read_bytes()
    digest = hashlib.sha256(release + code).hexdigest()[:16]
    library = cache_folder() / f"on_host-{digest}.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        # Of several processes that start together, one compiles and the others wait for it.
        with library.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not library.exists():
                _compile(library)
    return library


def _compile(library: Path) -> None:
    root = Path(torch.__file__).parent
    unfinished = library.with_suffix(f".{os.getpid()}.tmp")
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    command = [
        *compiler,
        *("-shared", "-fPIC", "-std=c++20", "-O1", "-w", "-DNDEBUG"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-I{root / 'include'}", str(SOURCE), "-o", str(unfinished)),
        *(f"-L{root / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_cuda"),
    ]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise BuildError(f"{compiler[0]} was not found; install g++, or set CXX") from None
    if done.returncode != 0:
        lines = done.stderr.splitlines() or [f"status {done.returncode}"]
        first_error = next((line for line in lines if "error" in line), lines[-1])
        raise BuildError(f"{compiler[0]} failed: {first_error}")
    unfinished.replace(library)
