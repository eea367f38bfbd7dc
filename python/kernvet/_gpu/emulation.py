"""A stretch of work on the emulated GPU. docs/guides/no-gpu.md describes it."""

import contextlib
import importlib.util
import os
import zlib
from typing import Any

from kernvet import _core
from kernvet._gpu import stand_in
from kernvet_device.ledger import FINDINGS, GAP, NOTE, Entry, Ledger


class Lacking(_core.Unsupported):
    """The emulator cannot run something. That is neither the kernel's choice nor its fault."""


class KernelFault(RuntimeError):
    """A kernel did what a GPU forbids or hides. `kind` is memory, race, exception or hang."""

    def __init__(self, message: str, kind: str = "exception") -> None:
        super().__init__(message)
        self.kind = kind


def error_for(stop: Entry) -> Exception:
    return Lacking(stop.text) if stop.kind == GAP else KernelFault(stop.text, stop.kind)


class Emulation:
    """While it is entered, Triton launches on CPU tensors go to the emulated GPU."""

    def __init__(self, device: str, seed: int = 1) -> None:
        self.gpu, self.seed = stand_in.gpu_named(device), seed
        if os.environ.get("TRITON_INTERPRET", "0").lower() not in ("", "0", "false", "off"):
            raise ValueError("TRITON_INTERPRET is set, so Triton would make no PTX; unset it")
        self.ledger = Ledger()
        self.tuning = self._tuning()
        self._entered: list[contextlib.ExitStack] = []

    @property
    def counts(self) -> dict[str, int]:
        """Counts launches, instructions, tensor_core_steps, bank_conflicts and global_sectors."""
        return self.ledger.counts()

    def _tuning(self) -> Any:
        try:
            importlib.import_module("triton")  # first, since its import may install the next module
            from kernvet_device.autotune import Tuning
        except ModuleNotFoundError as error:
            raise _core.Unsupported(f"an emulated GPU needs {error.name}; install it") from error
        return Tuning(Lacking)

    def _contexts(self) -> list[contextlib.AbstractContextManager[None]]:
        from kernvet._gpu.driver import Driver

        return [Driver(self.gpu, self.ledger).active(), self.tuning.active()]

    def __enter__(self) -> "Emulation":
        with contextlib.ExitStack() as stack:
            if not self._entered:
                stack.enter_context(self.ledger)
            stack.enter_context(stand_in.choosing(self.gpu, self.seed))
            stack.enter_context(stand_in.interruptible())
            for context in self._contexts():
                stack.enter_context(context)
            self._entered.append(stack.pop_all())
        return self

    def __exit__(self, *_: object) -> None:
        self._entered.pop().close()


class CheckedEmulation(Emulation):
    """The emulated GPU of a check. If it is PyTorch's CUDA device, the kernel gets CUDA tensors."""

    def __init__(self, device: str) -> None:
        self.has_cuda_tensors = stand_in.is_torchs_device(stand_in.gpu_named(device))
        super().__init__(device)

    def _tuning(self) -> Any:
        """A CUDA extension needs no Triton."""
        is_needed = not self.has_cuda_tensors or importlib.util.find_spec("triton")
        return super()._tuning() if is_needed else None

    def _contexts(self) -> list[contextlib.AbstractContextManager[None]]:
        import torch

        if not self.has_cuda_tensors:
            return super()._contexts()
        # A timeout is a signal, which only the main thread sees.
        on_this_thread = torch.autograd.set_multithreading_enabled(False)
        return [on_this_thread, self.tuning.active()] if self.tuning else [on_this_thread]

    def summary(self) -> str:
        if self.has_cuda_tensors:
            return f"on an emulated {self.gpu}; not a GPU"
        return f"on CPU tensors, with Triton's launches on an emulated {self.gpu}; not a GPU"

    def prepare_call(self, variant: int, seed: int, shapes: object) -> None:
        """Readies the next call, in which each autotuner runs its `variant`-th configuration."""
        self.ledger, self.seed = Ledger(), seed
        stand_in.calls().kernvet_start_afresh()
        if self.tuning:
            self.tuning.choose(variant, zlib.crc32(repr(shapes).encode()) >> 8)

    def notes(self) -> list[str]:
        notes = [each.text for each in self.ledger.entries(NOTE)]
        return notes + (self.tuning.notes if self.tuning else [])

    def untried_configurations(self) -> int:
        return int(self.tuning.untried()) if self.tuning else 0

    def has_finding(self) -> bool:
        return bool(self.ledger.entries(*FINDINGS))

    def account(self) -> tuple[dict[str, int], int, str]:
        if not self.tuning:
            return self.counts, 1, ""
        return self.counts, self.tuning.variants, "; ".join(self.tuning.chosen)

    def __exit__(self, kind: object = None, error: object = None, *_: object) -> None:
        super().__exit__()
        # A function that catches the fault and falls back on PyTorch must still fail the check.
        if (stops := self.ledger.stops()) and not isinstance(error, KeyboardInterrupt):
            raise error_for(stops[0])


def emulate(gpu: str = "sm_80", *, seed: int = 1) -> Emulation:
    """`with kernvet.emulate("sm_80") as gpu:` runs the Triton launches in it, on CPU tensors.

    A fault raises KernelFault, and PTX that the emulator lacks raises Unsupported. `seed` decides
    the order of blocks and warps, the errors of approximate instructions, and what fresh memory
    holds.
    """
    return Emulation(gpu if gpu.startswith("emulated") else f"emulated:{gpu}", seed)
