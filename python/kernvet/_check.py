"""`check`: the executable drives the search, and this process serves as its worker."""

import inspect
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from kernvet import _core
from kernvet._kernel import PythonKernel

EXECUTABLE = Path(__file__).parent / "bin" / "kernvet"
BAD_USAGE = 2


@dataclass(frozen=True)
class Finding:
    """One fault of a kernel."""

    kind: str  # value, non_finite, memory, race, missing_output, exception, crash or hang
    case: str  # its descriptor, shrunk
    causes: tuple[str, ...]
    passes_with: tuple[str, ...]  # each preset and convention that would make the case pass
    message: str = field(repr=False)


@dataclass(frozen=True, repr=False)
class Report:
    """True only if `ok`: nothing failed, and some case that could have failed was run."""

    ok: bool
    passed: int
    failed: int
    skipped: int
    text: str
    case: str | None = None  # the first finding's descriptor, shrunk
    causes: tuple[str, ...] = ()
    judged: tuple[str, ...] = ()  # the outputs
    unused: tuple[str, ...] = ()  # the function's parameters that were never passed
    findings: tuple[Finding, ...] = ()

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


def _relay(progress: IO[bytes]) -> None:
    with progress:
        while text := os.read(progress.fileno(), 4096):
            print(text.decode(errors="replace"), end="", file=sys.stderr, flush=True)


def _run_driver(command: list[str], printed: Path, kernel: PythonKernel, declaration: str) -> int:
    """Serves the driver until it ends, and returns its exit status."""
    # A notebook shows what goes to sys.stderr, which another process cannot write to.
    in_notebook = hasattr(sys.stderr, "pub_thread")
    environment = ({"KERNVET_PROGRESS": "1"} if in_notebook else {}) | driver_environment()
    ours, theirs = socket.socketpair()
    with ours, theirs, printed.open("w") as output:
        driver = subprocess.Popen(
            [*command, f"--caller={theirs.fileno()}"],
            stdout=output,
            stderr=subprocess.PIPE if in_notebook else None,
            pass_fds=[theirs.fileno()],
            env=environment,
        )
        theirs.close()
        relay = threading.Thread(target=_relay, args=[driver.stderr])
        if in_notebook:
            relay.start()
        try:
            _core.serve(ours.detach(), declaration, kernel)
            return driver.wait()
        finally:
            driver.kill()
            driver.wait()
            if in_notebook:
                relay.join()


def _report_of(result: dict[str, Any], ok: bool, text: str) -> Report:
    failures = [result["failure"], *result["further_failures"]] if result["failure"] else []
    findings = tuple(
        Finding(
            each["kind"],
            each["case"],
            tuple(each["causes"]),
            tuple(each["passes_with"]),
            each["message"] + each["diagnosis"],
        )
        for each in failures
    )
    return Report(
        ok,
        result["passed"],
        result["failed"],
        result["skipped"],
        text,
        case=findings[0].case if findings else None,
        causes=findings[0].causes if findings else (),
        judged=tuple(result["judged"]),
        unused=tuple(result["unused"]),
        findings=findings,
    )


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
    keep_going: bool = False,
    save_dir: str | os.PathLike[str] | None = "kernvet-failures",
    timeout: float | str | None = None,
    shrink_budget: float | str | None = None,
    **settings: Any,
) -> Report:
    """Compares `function` with the reference on random cases, and shrinks the first failure.

    Only the inputs and options that the function names are drawn, and they go by keyword. It
    returns `out`, or a dict of outputs; gradients come by autograd. `case` replays a descriptor.
    `small` leaves out the real sizes, for a slow function. `keep_going` finds every distinct fault.

    Settings: dtypes, fixed, sizes, head_dims, requires, outputs, overwrites, backward, strides,
    arrays, device, precision, conventions, deterministic, philox_dropout.
    """
    kernel = PythonKernel(function, **settings)
    if misfit := kernel.misfit(op):
        raise TypeError(misfit)
    if small and large:
        raise ValueError("small and large exclude each other")
    if case is not None and (cases is not None or budget is not None or small or large):
        raise ValueError(
            "case replays one case, so it takes none of cases, budget, small and large"
        )
    if cases is not None and not str(cases).lstrip("-").isdigit():
        raise ValueError(f"cases is {cases!r}, expected an integer")
    if timeout is not None:
        if threading.current_thread() is not threading.main_thread():
            raise ValueError("timeout needs a signal, so it works only on the main thread")
        kernel.timeout = _core.seconds("timeout", str(timeout))
    flags: dict[str, object] = {"cases": cases, "seed": seed, "budget": budget, "case": case}
    flags |= {
        "timeout": timeout,
        "shrink-budget": shrink_budget,
        "save-dir": save_dir and os.fspath(save_dir),
    }
    switches = {"large": large, "small": small, "no-save": save_dir is None}
    switches["keep-going"] = keep_going and case is None
    with tempfile.TemporaryDirectory() as folder:
        summary, printed = Path(folder, "report.json"), Path(folder, "report.txt")
        command = [str(EXECUTABLE), "check", op, f"--json={summary}"]
        command += [f"--{switch}" for switch, is_on in switches.items() if is_on]
        command += [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
        command += [f"--backend={_address_of(function)}"]
        status = _run_driver(command, printed, kernel, kernel.declaration([op]))
        text = printed.read_text(errors="replace").rstrip()
        if status == BAD_USAGE:
            raise ValueError(text[text.rfind("\nkernvet: ") + 1 :])
        results = json.loads(summary.read_text())["ops"] if summary.exists() else []
    return _report_of(results[0], status == 0, text) if results else Report(False, 0, 0, 0, text)


def assert_kernel(op: str, function: Callable[..., Any], **settings: Any) -> Report:
    """`check`, which raises AssertionError with the whole report unless it is ok."""
    __tracebackhide__ = True  # pytest then points at the caller
    report = check(op, function, **settings)
    if not report.ok:
        raise AssertionError(report.text)
    return report
