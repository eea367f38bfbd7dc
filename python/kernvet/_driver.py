"""Sends a check's request to the driver, and returns its result.

The driver is the `kernvet` executable, which draws the cases and judges them. It has a process of
its own so that a kernel which corrupts memory cannot touch the verdict. Meanwhile this process
calls the kernel on its main thread, and answers the driver's questions on others.
properties/run/remote.h is the other side.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernvet import _core
from kernvet._arrays import Bits
from kernvet._kernel.backend import PythonKernel

if TYPE_CHECKING:
    from kernvet._own.answers import Reference

EXECUTABLE = Path(__file__).parent / "bin" / "kernvet"

Answer = Callable[[str, Mapping[str, Bits]], tuple[str, Mapping[str, Bits]]]


class _Caller:
    """Each question of the driver is a method. Most ask how Python spells something."""

    def __init__(self, opening: dict[str, Any]) -> None:
        self._opening = opening
        self.received: dict[str, Any] | None = None
        self.unseen_failure = ""

    def __call__(self, text: str, _: Mapping[str, Bits]) -> tuple[str, Mapping[str, Bits]]:
        question = json.loads(text)
        return json.dumps(getattr(self, question["ask"])(question["about"])), {}

    def opening(self, _: str) -> dict[str, Any]:
        return self._opening

    def setting(self, name: str) -> str:
        return name

    def switch_on(self, name: str) -> str:
        return f"{name}=True" if name in self._opening["request"] else ""

    def declaration(self, assignment: str) -> str:
        name, _, text = assignment.partition("=")
        if name == "conventions":
            return f'conventions="{text}"'
        try:
            literal = repr(json.loads(text))
        except ValueError:
            literal = f'"{text}"'
        return f'fixed={{"{name}": {literal}}}'

    def replay(self, case: str) -> str:
        return f'kernvet.check(..., case="{case}")'

    def progress(self, text: str) -> None:
        with contextlib.suppress(OSError, ValueError):  # a closed stderr must not end the check
            print(text, end="", file=sys.stderr, flush=True)

    def failure(self, about: dict[str, Any]) -> None:
        """Comes before the failure is shrunk and explained."""
        if about["is_watched"]:
            self.progress(about["text"])
        else:
            self.unseen_failure = about["text"]

    def result(self, result: dict[str, Any]) -> None:
        self.received = result


@contextlib.contextmanager
def _answering(answer: Answer) -> Iterator[socket.socket]:
    """Yields the driver's end of a socket on which a thread answers."""
    ours, theirs = socket.socketpair()
    thread = threading.Thread(target=_core.answer_questions, args=[ours.detach(), answer])
    thread.start()
    try:
        yield theirs
    finally:
        theirs.close()
        thread.join()


def as_bytes(path: str | os.PathLike[str]) -> list[int]:
    """A path need not be UTF-8, as JSON's strings must be, so it is sent as a list of bytes."""
    return list(os.fsencode(path))


def _is_watched() -> bool:
    """Whether stderr is a terminal or a notebook."""
    return hasattr(sys.stderr, "pub_thread") or os.isatty(2)


def run(
    request: dict[str, Any], kernel: PythonKernel, reference: "Reference | None", crash_advice: str
) -> dict[str, Any]:
    """`request` holds members of the C++ CheckRequest. The driver prints `crash_advice` if this
    process dies. The result has a `status` and a `text`, and either a `record` or a `complaint`.
    """
    declaration = kernel.declaration(request["ops"])
    with contextlib.ExitStack() as stack:
        ours, for_kernel = map(stack.enter_context, socket.socketpair())
        for_reference = [stack.enter_context(_answering(reference.answer))] if reference else []
        caller = _Caller(
            {
                "request": request,
                "kernel_socket": for_kernel.fileno(),
                "reference_socket": for_reference[0].fileno() if reference else -1,
                "is_watched": _is_watched(),
                "crash_advice": as_bytes(crash_advice),
            }
        )
        for_questions = stack.enter_context(_answering(caller))
        drivers_ends = [for_kernel, for_questions, *for_reference]
        driver = subprocess.Popen(
            [EXECUTABLE, "--internal-check", str(for_questions.fileno())],
            pass_fds=[each.fileno() for each in drivers_ends],
        )
        stack.callback(driver.wait)
        stack.callback(driver.kill)
        for each in drivers_ends:  # a child that the kernel forks would otherwise hold them open
            each.close()
        own_ops = [reference.for_core()] if reference else []
        try:
            _core.serve(ours.detach(), declaration, kernel, own_ops)
            driver.wait()
        except KeyboardInterrupt:
            caller.progress(caller.unseen_failure)
            raise
    if caller.received is None:
        raise RuntimeError(f"kernvet's driver ended with status {driver.returncode}, and no result")
    return caller.received
