"""Runs Triton kernels from their PTX, on the CPU. docs/guides/no-gpu.md describes it."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

from kernvet import _core

Lacking = _core.Lacking


class KernelFault(RuntimeError):
    """A kernel did what a GPU forbids or hides. `kind` is memory, race, exception or hang."""

    def __init__(self, message: str, kind: str = "exception") -> None:
        super().__init__(message)
        self.kind = kind


class Emulation:
    """An emulated GPU. While it is entered, Triton launches go to it."""

    def __init__(self, device: str, seed: int = 1) -> None:
        self.executor = _core.Executor(device, seed)
        if os.environ.get("TRITON_INTERPRET", "0").lower() not in ("", "0", "false", "off"):
            raise ValueError("TRITON_INTERPRET is set, so Triton would make no PTX; unset it")
        try:
            from kernvet._gpu import autotune, driver
        except ModuleNotFoundError as error:
            raise _core.Unsupported(f"an emulated GPU needs {error.name}; install it") from error
        self.tuning = autotune.Tuning()
        self.driver = driver.Driver(self)
        self.while_compiling: Callable[[], contextlib.AbstractContextManager[None]]
        self.while_compiling = contextlib.nullcontext
        self._stopped: Exception | None = None
        self._is_checked = False
        self._entered: list[contextlib.ExitStack] = []

    @property
    def counts(self) -> dict[str, int]:
        """Counts launches, instructions, tensor_core_steps, bank_conflicts and global_sectors."""
        return self.executor.counts()

    @property
    def notes(self) -> list[str]:
        return self.tuning.notes

    def summary(self) -> str:
        return f"an emulated sm_{self.executor.arch}, from Triton's PTX; not a GPU"

    def prepare_call(self, variant: int) -> None:
        """Readies a check's next call, in which each autotuner runs configuration `variant`."""
        self.executor.clear_counts()
        self.tuning.choose(variant)
        self._is_checked = True

    def account(self) -> tuple[dict[str, int], int, str]:
        return self.counts, self.tuning.variants, "; ".join(self.tuning.chosen)

    def launch(self, *request: Any) -> None:
        """Takes the arguments of Executor.launch."""
        try:
            if fault := self.executor.launch(*request):
                raise KernelFault(fault[1].decode(errors="backslashreplace"), fault[0])
        except (KernelFault, Lacking) as error:
            self._stopped = self._stopped or error
            raise

    def lack(self, what: str) -> None:
        error = Lacking(f"the emulator lacks {what}")
        self._stopped = self._stopped or error
        raise error

    def __enter__(self) -> "Emulation":
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.driver.active())
            stack.enter_context(self.tuning.active())
            self._entered.append(stack.pop_all())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._entered.pop().close()
        stopped, self._stopped = self._stopped, None
        # A function that catches the fault and falls back on PyTorch must still fail the check.
        if stopped and self._is_checked and (error is None or isinstance(error, Exception)):
            raise stopped


def emulate(gpu: str = "sm_80", *, seed: int = 1) -> Emulation:
    """`with kernvet.emulate("sm_80") as gpu:` runs the Triton launches in it, on CPU tensors.

    A fault raises KernelFault, and PTX that the emulator lacks raises Unsupported. `seed` decides
    the order of blocks and warps, and the errors of approximate instructions.
    """
    return Emulation(gpu if gpu.startswith("emulated") else f"emulated:{gpu}", seed)
