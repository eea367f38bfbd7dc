"""A Python function as a backend of the search.

Nothing that the function does may escape into the search, so every exception, exit and hang
becomes a status with a message.
"""

import contextlib
import inspect
import json
import signal
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any, NamedTuple

from kernvet import _core
from kernvet._arrays import TORCH_STATE, Bits
from kernvet._gpu.device import is_present, is_spoiled, on_stream
from kernvet._gpu.emulation import CheckedEmulation, KernelFault, Lacking
from kernvet._kernel.call import BoundFunction
from kernvet._kernel.declaration import declaration_of
from kernvet._kernel.earlier import EarlierResults, Overwritten
from kernvet._kernel.parameters import Binding
from kernvet._kernel.settings import Settings
from kernvet._schema import Schema, schema_of
from kernvet._torch_version import refuse_old_torch

_ABOUT_STREAMS = (
    "\nit was called on a side stream, so launch on at::cuda::getCurrentCUDAStream()"
    "\nif its callers never leave the default stream, declare side_stream=False"
)


class OwnKernel(NamedTuple):
    """A kernel for an op of the user's own, adapted to take that op's names."""

    schema: Schema
    function: Callable[..., Any]
    keeps_to_default_stream: bool = False


class _Overdue(BaseException):
    """Ends a call that took too long. A kernel's own `except Exception` does not catch it."""


@contextlib.contextmanager
def _ended_after(seconds: float | None) -> Iterator[None]:
    if seconds is None:
        yield
        return

    def end(*_: object) -> None:
        raise _Overdue

    handler = signal.signal(signal.SIGALRM, end)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__package__")).partition(".")[0] == "kernvet"


def _is_from_our_gpu(error: Exception) -> bool:
    """Whether our own code for devices raised it by accident. It refuses with ValueError."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    package = str(frame.f_globals.get("__package__"))
    is_refusal = type(error) is ValueError
    return package.startswith(("kernvet._gpu", "kernvet_device")) and not is_refusal


def _first_cause(error: BaseException) -> BaseException:
    """Triton wraps an error once for each function of a kernel that it passes through."""
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    return chain[-1]


def _account_of(error: Exception, absent: Sequence[str]) -> str:
    """The error's message, then its traceback from the kernel's first frame on, with its causes.

    `absent` names the optional inputs that were passed as None.
    """
    frames = error.__traceback__
    while frames is not None and _is_ours(frames.tb_frame):
        frames = frames.tb_next
    summary = "".join(traceback.format_exception_only(error))
    rest = "".join(traceback.format_exception(type(error), error, frames)).removesuffix(summary)
    if (first := _first_cause(error)) is not error:
        summary += "caused by " + "".join(traceback.format_exception_only(first))
    if absent and "None" in summary:
        summary += f"it was given no {' or '.join(absent)}; "
        summary += f"if it needs them, pass requires={absent}\n"
    return summary + rest


class PythonKernel:
    def __init__(
        self, function: Callable[..., Any], own: Sequence[OwnKernel] = (), /, **settings: Any
    ) -> None:
        self.name = getattr(function, "__name__", type(function).__name__)
        self.settings = Settings.of({**getattr(function, "kernvet_settings", {}), **settings})
        # Seconds for one call. A worker process needs none, since the command kills a hung one.
        self.timeout: float | None = None
        self.ops: dict[str, BoundFunction] = {}
        self._earlier = EarlierResults()
        self._overwrote = 0  # how many calls ago a result was returned that the last call changed
        # A function with no signature can still serve an op of the user's own, by position.
        with contextlib.suppress(ValueError) if own else contextlib.nullcontext():
            for op in _core.op_names():
                self._bind(schema_of(op), function)
        for each in own:
            self._bind(each.schema, each.function)
        if self.settings.arrays == "torch":
            self._require_torch()
        self.emulation: CheckedEmulation | None = None
        self._on_side_stream: set[str] = set()  # ops
        if self.settings.is_emulated():
            self.emulation = CheckedEmulation(self.settings.device)
            for bound in self.ops.values():
                bound.has_emulated_tensors = self.emulation.has_cuda_tensors
            if self.emulation.has_cuda_tensors and self.settings.side_stream:
                exempt = {each.schema.name for each in own if each.keeps_to_default_stream}
                self._on_side_stream = self.ops.keys() - exempt

    def _bind(self, schema: Schema, function: Callable[..., Any]) -> None:
        try:
            parameters = inspect.signature(getattr(function, "forward", function)).parameters
        except ValueError as error:
            raise ValueError(
                f"{self.name} has no signature to read; wrap it in a function that names its inputs"
            ) from error
        asked = [*self.settings.requires, *self.settings.fixed]
        binding = Binding(schema, parameters, asked)
        self.ops[schema.name] = BoundFunction(function, binding, self.settings)

    def _require_torch(self) -> None:
        try:
            import torch  # noqa: F401
        except ImportError as error:
            raise ValueError(
                "torch is not installed; install it, or pass arrays='numpy'"
            ) from error
        refuse_old_torch()
        if self.settings.is_on_device() and not is_present(self.settings.device):
            raise _core.Unsupported(f"device is {self.settings.device!r}, but torch finds no GPU")

    def misfit(self, op: str) -> str | None:
        """Says why the function cannot be a kernel of this op, or returns None if it can."""
        if op not in self.ops:
            _core.describe(op)  # refuses an unknown op
        return self.ops[op].binding.misfit(self.name)

    def declaration(self, ops: Sequence[str]) -> str:
        chosen = {op: self.ops[op] for op in ops}
        return declaration_of(self.name, self.settings, chosen, self.emulation)

    def __call__(
        self,
        op: str,
        tensors: Mapping[str, Bits],
        options: str,
        memory: Any,
        variant: int,
        kept_results: int | None,
        is_hollow: bool,
        seed: int,
        requires_grad: str,
    ) -> tuple[str, bytes, list[str], list[str], tuple[dict[str, int], int, str, int, bool, int]]:
        """Runs one case. `variant` picks among an autotuner's configurations, and `kept_results` is
        the number of earlier calls whose results must stay as they are. A hollow case's
        tensors are too large to touch. `seed` is for an emulated GPU. `requires_grad` is the
        descriptor's field.

        Returns the status, its message, the outputs that were written, notes for the report, and
        the fields of the C++ CallAccount.
        """
        self._earlier.begin_call(kept_results)
        self._overwrote = 0
        self.ops[op].requires_grad = requires_grad
        if self.emulation is None:
            return *self._answer(op, tensors, options, memory), (
                {},
                1,
                "",
                self._overwrote,
                False,
                0,
            )
        self.emulation.prepare_call(variant, seed, [each[0].shape for each in tensors.values()])
        self.ops[op].is_hollow = is_hollow
        status, message, written, notes = self._answer(op, tensors, options, memory)
        ending = self.emulation.has_finding(), self.emulation.untried_configurations()
        account = (*self.emulation.account(), self._overwrote, *ending)
        return status, message, written, notes + self.emulation.notes(), account

    def _answer(
        self, op: str, tensors: Mapping[str, Bits], options: str, memory: Any
    ) -> tuple[str, bytes, list[str], list[str]]:
        if self._is_device_spoiled():
            return "unsupported", b"an earlier call left the device unusable", [], []
        # The reference of a user's own op may be at work on another thread.
        turn = TORCH_STATE if self.settings.arrays == "torch" else contextlib.nullcontext()
        gpu = self.emulation or contextlib.nullcontext()
        has_streams = self.ops[op].has_emulated_tensors
        stream = on_stream(op in self._on_side_stream) if has_streams else contextlib.nullcontext()
        try:
            bound, values = self.ops[op], json.loads(options)
            with turn, gpu, stream, _ended_after(self.timeout), bound.torch_state(tensors, values):
                return "done", b"", *bound.run(tensors, values, memory, self._earlier)
        except KernelFault as fault:
            status, message = fault.kind.replace("exception", "error"), str(fault)
            if op in self._on_side_stream and "on the default stream" in message:
                message += _ABOUT_STREAMS
        except Overwritten as fault:
            status, message, self._overwrote = "memory", str(fault), fault.calls_ago
        except Lacking as reason:
            status, message = "lacking", str(reason)
        except _core.Unsupported as reason:
            status, message = "unsupported", str(reason) or "it raised kernvet.Unsupported"
        except ModuleNotFoundError as error:
            status, message = "lacking", f"it needs a package that is not installed: {error}"
        except SystemExit as request:  # sys.exit(0) would end the caller's tests as if they passed
            status, message = "error", f"SystemExit, with exit status {request.code or 0}"
        except _Overdue:
            status, message = "hang", f"no answer within {self.timeout:.3g} s"
        except Exception as error:
            binding = self.ops[op].binding
            absent = [n for n in binding.own if n in binding.schema.optional and n not in tensors]
            status, message = "error", _account_of(error, absent).rstrip()
            if _is_from_our_gpu(error):
                status, message = "lacking", f"kernvet itself failed: {message}"
        if self._is_device_spoiled():
            status = "crash"
        return status, message.encode(errors="backslashreplace"), [], []

    def _is_device_spoiled(self) -> bool:
        return self.settings.is_on_device() and is_spoiled(self.settings.device)
