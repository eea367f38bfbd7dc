"""`check`: the executable drives the search, and this process serves as its worker."""

import inspect
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernvet import _core
from kernvet._kernel import PythonKernel

EXECUTABLE = Path(__file__).parent / "bin" / "kernvet"
BAD_USAGE = 2


@dataclass(frozen=True, repr=False)
class Report:
    """True only if `ok`: nothing failed, and some case that could have failed was run."""

    ok: bool
    passed: int
    failed: int
    skipped: int
    text: str
    case: str | None = None  # the failure's descriptor, shrunk
    causes: tuple[str, ...] = ()
    judged: tuple[str, ...] = ()  # the outputs
    unused: tuple[str, ...] = ()  # the function's parameters that were never passed

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self.text


def driver_environment() -> dict[str, str]:
    return {**os.environ, "KERNVET_PYTHON": sys.executable, "KERNVET_COMMAND": "kernvet"}


def _address_of(function: Callable[..., Any]) -> str:
    """FILE.py:FUNC, if the command line could load the function that way."""
    module, name = inspect.getmodule(function), getattr(function, "__name__", "")
    path = getattr(module, "__file__", None) or ""
    if path.endswith(".py") and getattr(module, name, None) is function:
        return f"{os.path.relpath(path)}:{name}"
    return "FILE.py:FUNC"


def check(
    op: str,
    function: Callable[..., Any],
    *,
    cases: int | None = None,
    seed: int | None = None,
    budget: float | str | None = None,
    case: str | None = None,
    large: bool = False,
    small: bool = False,
    **settings: Any,
) -> Report:
    """Compares `function` with the reference on random cases, and shrinks the first failure.

    Only the inputs and options that the function names are drawn, and they go by keyword. It
    returns `out`, or a dict of outputs; gradients come by autograd. `case` replays a descriptor.
    `small` leaves out the real sizes, for a slow function.

    Settings: dtypes, fixed, sizes, head_dims, backward, strides, arrays, device, precision,
    conventions, deterministic, philox_dropout.
    """
    kernel = PythonKernel(function, **settings)
    if misfit := kernel.misfit(op):
        raise TypeError(misfit)
    declaration = kernel.declaration([op])
    flags = {"cases": cases, "seed": seed, "budget": budget, "case": case}
    ours, theirs = socket.socketpair()
    with ours, theirs, tempfile.TemporaryDirectory() as folder:
        summary, printed = Path(folder, "report.json"), Path(folder, "report.txt")
        command = [str(EXECUTABLE), "check", op, f"--json={summary}"]
        command += ["--large"] * large + ["--small"] * small
        command += [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
        command += [f"--backend={_address_of(function)}", f"--caller={theirs.fileno()}"]
        with printed.open("w") as output:
            driver = subprocess.Popen(
                command, stdout=output, pass_fds=[theirs.fileno()], env=driver_environment()
            )
        theirs.close()
        try:
            _core.serve(ours.detach(), declaration, kernel)
            status = driver.wait()
        finally:
            driver.kill()
            driver.wait()
        text = printed.read_text(errors="replace").rstrip()
        if status == BAD_USAGE:
            raise ValueError(text)
        results = json.loads(summary.read_text())["ops"] if summary.exists() else []
    if not results:
        return Report(False, 0, 0, 0, text)
    result, failure = results[0], results[0]["failure"] or {}
    counts = result["passed"], result["failed"], result["skipped"]
    names = (tuple(failure.get("causes", ())), tuple(result["judged"]), tuple(result["unused"]))
    return Report(status == 0, *counts, text, failure.get("case"), *names)
