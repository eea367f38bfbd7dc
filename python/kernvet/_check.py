"""`check` and `assert_kernel`: their arguments become a request, and its result a Report."""

import inspect
import os
import shlex
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernvet import _core, _driver
from kernvet._gpu.suppress import suppressing
from kernvet._kernel.backend import PythonKernel
from kernvet._kernel.settings import Settings
from kernvet._ops import Op, is_address, reference_of

if TYPE_CHECKING:
    from kernvet._own.answers import Reference

PASSED, BAD_USAGE = 0, 2  # a result's status is the command's exit status
USUAL_FOLDER = Path("kernvet-failures")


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
    counts: dict[str, int] = field(default_factory=dict, hash=False)  # of an emulated GPU's work
    # By type and output: the smallest uniform relative error that would have failed.
    resolution: dict[str, dict[str, float]] = field(default_factory=dict, hash=False)

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return self.text


def _number_in(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    if text and not text.isdecimal():
        raise ValueError(f"{variable} is {text!r}, expected a whole number")
    return int(text) if text else None


def _address_of(function: Any) -> str:
    """FILE.py:FUNC, if the command line could load the function that way."""
    module, name = inspect.getmodule(function), getattr(function, "__name__", "")
    path = getattr(module, "__file__", None) or ""
    if path.endswith(".py") and getattr(module, name, None) is function:
        return f"{os.path.relpath(path)}:{name}"
    return "FILE.py:FUNC"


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
        counts=result["counts"],
        resolution=result["resolution"],
    )


def _kernel_for(
    op: Op, function: Callable[..., Any], settings: dict[str, Any], case: str | None, workloads: str
) -> tuple[PythonKernel, str, "Reference | None"]:
    """With the op's name, and its reference if it is the user's own."""
    pins = Settings.of({**getattr(function, "kernvet_settings", {}), **settings}).pins()
    words = [f"{name}={'|'.join(each)}" for name, each in pins.items()]
    reference = reference_of(op, (*words, case or ""), workloads)
    if workloads and not is_address(op):
        raise ValueError("workload goes with a definition.json")
    if reference is None:
        return PythonKernel(function, **settings), str(op), None
    from kernvet._own.kernels import own_kernel

    program = reference.program
    if not is_address(op):
        program.address = [_address_of(op).replace("FILE.py:FUNC", "FILE.py:OP")]
    own = own_kernel(function, program, reference.description)
    return PythonKernel(function, [own], **settings), program.name, reference


def check(
    op: Op,
    function: Callable[..., Any],
    *,
    cases: int | None = None,
    seed: int | None = None,
    budget: float | str | None = None,
    case: str | None = None,
    large: bool = False,
    small: bool = False,
    keep_going: bool = False,
    counts: bool = False,
    suppress: Sequence[str] = (),
    save_dir: str | os.PathLike[str] | None = USUAL_FOLDER,
    timeout: float | str | None = None,
    shrink_budget: float | str | None = None,
    workload: str | os.PathLike[str] = "",
    **settings: Any,
) -> Report:
    """Compares `function` with the reference on random cases, and shrinks the first failure.

    Only the inputs and options that the function names are drawn, and they go by keyword. It
    returns `out`, or a dict of outputs; gradients come by autograd. `case` replays a descriptor.
    `small` leaves out the real sizes, for a slow function. `keep_going` finds every distinct fault.
    `op` is a built-in op's name, a function under `kernvet.op`, a KernelBench task's file, or a
    definition's, with its `workload` file. With device="emulated", Triton kernels run from their
    PTX with no GPU, and `counts` shows their instructions and bank conflicts. `suppress` lists
    lines, as "FILE:LINE", at which the emulator's findings are only counted. The variables
    KERNVET_SEED, KERNVET_CASES and KERNVET_SAVE_DIR, which the pytest plug-in sets, give defaults.

    Settings: dtypes, fixed, sizes, head_dims, requires, outputs, overwrites, backward, strides,
    arrays, device, precision, conventions, deterministic, philox_dropout.
    """
    kernel, name, reference = _kernel_for(op, function, settings, case, os.fspath(workload))
    if misfit := kernel.misfit(name):
        raise TypeError(misfit)
    if case is not None and (cases is not None or budget is not None or small or large):
        raise ValueError(
            "case replays one case, so it takes none of cases, budget, small and large"
        )
    if save_dir is USUAL_FOLDER:
        save_dir = os.environ.get("KERNVET_SAVE_DIR") or save_dir
    if seed is None and case is None:
        seed = _number_in("KERNVET_SEED")
    if cases is None and budget is None and case is None:
        cases = _number_in("KERNVET_CASES")
    if cases is not None and not str(cases).lstrip("-").isdigit():
        raise ValueError(f"cases is {cases!r}, expected an integer")
    if timeout is not None:
        if threading.current_thread() is not threading.main_thread():
            raise ValueError("timeout needs a signal, so it works only on the main thread")
        kernel.timeout = _core.seconds("timeout", str(timeout))
    texts: dict[str, object] = {"seed": seed, "budget": budget, "replay": case}
    texts |= {"timeout": timeout, "shrink_budget": shrink_budget}
    switches = {"large": large, "small": small, "keep_going": keep_going and case is None}
    switches |= {"counts": counts, "no_save": save_dir is None}
    request = {
        "ops": [name],
        "backend": _driver.as_bytes(_address_of(function)),
        "cases": None if cases is None else min(int(cases), sys.maxsize),
        "save_dir": _driver.as_bytes(save_dir or ""),
        **{setting: str(value) for setting, value in texts.items() if value is not None},
        **{setting: bool(value) for setting, value in switches.items()},
    }
    op_arguments = reference.program.address if reference else [name]
    command = shlex.join(["kernvet", "check", *op_arguments, "--backend", _address_of(function)])
    crash_advice = (
        f"  To survive the crash and shrink it: {command}\n"
        "  (@kernvet.declare gives the function its settings there)"
    )
    with suppressing(suppress):
        result = _driver.run(request, kernel, reference, crash_advice)
    for checked in result.get("record", {}).get("ops", ()):
        return _report_of(checked, result["status"] == PASSED, result["text"].rstrip())
    complaint = f"kernvet: {result.get('complaint', 'interrupted')}"
    if result["status"] == BAD_USAGE:
        raise ValueError(complaint)
    return Report(False, 0, 0, 0, result["text"] + complaint)


def assert_kernel(op: Op, function: Callable[..., Any], **settings: Any) -> Report:
    """`check`, which raises AssertionError with the whole report unless it is ok."""
    __tracebackhide__ = True  # pytest then points at the caller
    report = check(op, function, **settings)
    if not report.ok:
        raise AssertionError(report.text)
    return report
