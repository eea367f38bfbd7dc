"""A Python function as a backend: what it declares, and one call of it."""

import contextlib
import inspect
import json
import os
import signal
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from kernvet import _core
from kernvet._arrays import TORCH_STATE, Bits, as_numpy, as_torch, dtype_name, to_json
from kernvet._gpu.device import DeviceCopy, is_present, is_spoiled
from kernvet._gpu.emulation import Emulation, KernelFault, Lacking
from kernvet._kernel import results as _results
from kernvet._kernel.parameters import Binding
from kernvet._kernel.settings import Settings
from kernvet._schema import Schema, schema_of


class OwnKernel(NamedTuple):
    """A kernel as an op of the user's own calls it."""

    schema: Schema
    function: Callable[..., Any]


_OURS = ("kernvet", "kernvet._kernel", "kernvet._own", "kernvet._own.load")


class _Overdue(BaseException):
    """Not an Exception, so that a kernel's own handlers let it through."""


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


def _account_of(error: Exception, absent: Sequence[str]) -> str:
    """Its message, then its traceback and those of its causes, from the kernel's own frames on."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals.get("__package__") in _OURS:
        frames = frames.tb_next
    summary = "".join(traceback.format_exception_only(error))
    whole = "".join(traceback.format_exception(type(error), error, frames))
    if absent and "None" in summary:
        hint = f"it was given no {' or '.join(absent)}; if it needs them, pass requires={absent}\n"
        return summary + hint + whole.removesuffix(summary)
    return summary + whole.removesuffix(summary)


class PythonKernel:
    def __init__(
        self, function: Callable[..., Any], own: Sequence[OwnKernel] = (), /, **settings: Any
    ) -> None:
        self.name = getattr(function, "__name__", type(function).__name__)
        self.settings = Settings.of({**getattr(function, "kernvet_settings", {}), **settings})
        self.timeout: float | None = None  # of a call, where no driver can end this process
        self.functions: dict[str, Callable[..., Any]] = {}
        self.bindings: dict[str, Binding] = {}
        with contextlib.suppress(ValueError) if own else contextlib.nullcontext():
            for op in _core.op_names():
                self._bind(schema_of(op), function)
        for each in own:
            self._bind(*each)
        if self.settings.arrays == "torch":
            self._require_torch()
        self.emulation = Emulation(self.settings.device) if self.settings.is_emulated() else None

    def _bind(self, schema: Schema, function: Callable[..., Any]) -> None:
        try:
            parameters = inspect.signature(function).parameters
        except ValueError as error:
            raise ValueError(
                f"{self.name} has no signature to read; wrap it in a function that names its inputs"
            ) from error
        asked = [*self.settings.requires, *self.settings.fixed]
        self.functions[schema.name] = function
        self.bindings[schema.name] = Binding(schema, parameters, asked)

    def _declared(self, op: str) -> Sequence[str | None]:
        return self.settings.outputs or self.bindings[op].schema.returned

    def _overwritten(self, op: str) -> list[str]:
        binding = self.bindings[op]
        return [*map(binding.own_name, self.settings.overwrites), *binding.schema.overwritten]

    def _require_torch(self) -> None:
        try:
            import torch  # noqa: F401
        except ImportError as error:
            raise ValueError(
                "torch is not installed; install it, or pass arrays='numpy'"
            ) from error
        if self._is_on_device() and not is_present(self.settings.device):
            raise _core.Unsupported(f"device is {self.settings.device!r}, but torch finds no GPU")

    def misfit(self, op: str) -> str | None:
        """Why the function cannot be a kernel of this op."""
        if op not in self.bindings:
            _core.describe(op)  # refuses an unknown op
        return self.bindings[op].misfit(self.name)

    def _support(self, op: str, only_when_named: bool) -> dict[str, Any]:
        settings, binding = self.settings, self.bindings[op]
        binding.refuse_unasked([*self._declared(op), *self._overwritten(op)])
        accepts = [name for name in binding.taken if name not in binding.upstream]
        # Autograd cannot follow a kernel into a buffer.
        by_autograd = settings.arrays == "torch" and not any(
            name in binding.buffers for name in binding.schema.upstream
        )
        if settings.backward and (by_autograd or binding.takes_upstream()):
            accepts += binding.drawn_upstream(self._declared(op))
        implied = {name: [value] for name, value in binding.implied().items()}
        return {
            "accepts": accepts,
            "outputs": [],
            "dtypes": [dtype_name(dtype) for dtype in settings.dtypes],
            "fixed": {
                name: words
                for name, words in (implied | settings.pins()).items()
                if name not in binding.buffers
            },
            "strides": settings.strides,
            "exclusive": binding.exclusive(),
            "unused": binding.unused(),
            "owes_gradients": binding.names_upstream(),
            "only_when_named": only_when_named,
            "required": [
                binding.own_name(name) for name in settings.requires if name not in binding.buffers
            ],
            "owed": [name for name in self._declared(op) if name],
            "overwritten": self._overwritten(op),
        }

    def declaration(self, ops: Sequence[str]) -> str:
        settings = self.settings
        # A function (x, weight) is a linear by its own names, and an RMSNorm only if asked for.
        guessed = [op for op in ops if not self.bindings[op].buffers] or list(ops)
        guessed = [op for op in guessed if self.bindings[op].schema.guessed_first] or guessed
        guessed = [op for op in guessed if not self.bindings[op].needs_additions()] or guessed
        plain = [op for op in guessed if not self.bindings[op].needs_usual_names()] or guessed
        plain += [op for op in ops if self.bindings[op].schema.returned]
        support = {op: self._support(op, op not in plain) for op in ops}
        conventions = settings.conventions
        if any(self.bindings[op].implied() for op in ops) and "align" not in settings.fixed:
            # So that a replay which gives no alignment gets this one too.
            words = conventions.split("+") if isinstance(conventions, str) else conventions
            conventions = "+".join(dict.fromkeys([*filter(None, words), "top_left"]))
        options = {
            "precision": settings.precision,
            "conventions": conventions,
            "deterministic": settings.deterministic,
        }
        interpreted = os.environ.get("TRITON_INTERPRET") == "1"
        place = self.emulation.summary() if self.emulation else settings.device
        untimed = "it is emulated" if self.emulation else "each call copies to the GPU"
        return to_json(
            {
                "name": self.name,
                "summary": f"Python, {settings.arrays} on {place}"
                + ("; no real sizes under TRITON_INTERPRET" if interpreted else ""),
                "emulated": interpreted or self.emulation is not None,
                "runs_ptx": self.emulation is not None,
                "ops": ops,
                "options": to_json({name: value for name, value in options.items() if value}),
                "writes_f64": False,
                "own_dropout": not settings.philox_dropout,
                "untimed": "" if settings.device == "cpu" else untimed,
                "support": support,
            }
        )

    def __call__(
        self, op: str, tensors: Mapping[str, Bits], options: str, memory: Any, variant: int
    ) -> tuple[str, bytes, list[str], list[str], tuple[dict[str, int], int, str]]:
        """Returns the status, its message, the outputs that were written, notes, and an account.

        `memory` holds the bytes of all the tensors, and of their guards. `variant` picks among an
        autotuner's configurations.
        """
        if self.emulation is None:
            return *self._answer(op, tensors, options, memory), ({}, 1, "")
        self.emulation.prepare_call(variant)
        status, message, written, notes = self._answer(op, tensors, options, memory)
        return status, message, written, notes + self.emulation.notes, self.emulation.account()

    def _answer(
        self, op: str, tensors: Mapping[str, Bits], options: str, memory: Any
    ) -> tuple[str, bytes, list[str], list[str]]:
        if self._is_device_spoiled():
            return "unsupported", b"an earlier call left the device unusable", [], []
        # The reference of a user's own op may be at work on another thread.
        turn = TORCH_STATE if self.settings.arrays == "torch" else contextlib.nullcontext()
        gpu = self.emulation or contextlib.nullcontext()
        try:
            with turn, gpu, _ended_after(self.timeout), self._torch_modes():
                return "done", b"", *self._run(op, tensors, json.loads(options), memory)
        except KernelFault as fault:
            status, message = fault.kind.replace("exception", "error"), str(fault)
        except Lacking as reason:
            status, message = "lacking", str(reason)
        except _core.Unsupported as reason:
            status, message = "unsupported", str(reason) or "it raised kernvet.Unsupported"
        except SystemExit as request:  # which would end the caller's tests as if they had passed
            status, message = "error", f"SystemExit, with exit status {request.code or 0}"
        except _Overdue:
            status, message = "hang", f"no answer within {self.timeout:.3g} s"
        except Exception as error:
            optional = self.bindings[op].schema.optional
            absent = [n for n in self.bindings[op].own if n in optional and n not in tensors]
            status, message = "error", _account_of(error, absent).rstrip()
        if self._is_device_spoiled():
            status = "crash"
        return status, message.encode(errors="backslashreplace"), [], []

    def _run(
        self, op: str, bits: Mapping[str, Bits], options: dict[str, Any], memory: Any
    ) -> tuple[list[str], list[str]]:
        binding, schema = self.bindings[op], self.bindings[op].schema
        with_torch = self.settings.arrays == "torch"
        shared = {name: (as_torch if with_torch else as_numpy)(each) for name, each in bits.items()}
        device = DeviceCopy(memory, self.settings.device) if self._is_on_device() else None
        placed = device.views_of(shared) if device else shared
        inputs = {name: placed[name] for name in schema.inputs if name in shared}
        upstream = {out: inputs[name] for out, name in schema.upstream.items() if name in inputs}
        by_autograd = with_torch and upstream and not binding.takes_upstream()
        gradients = schema.gradients if by_autograd else {}
        overwritten = self._overwritten(op)
        leaves = {}
        for name, tensor in inputs.items():
            if gradients.get(name) not in shared:
                continue
            # Autograd lets no leaf be changed in place, so such an input becomes a copy of one.
            in_place = name in overwritten
            leaf = (tensor.clone() if in_place else tensor.detach()).requires_grad_()
            inputs[name] = tensor.detach().copy_(leaf) if in_place else leaf
            leaves[gradients[name]] = leaf
        buffers = {name: placed[name] for name in binding.buffers if name in shared}
        values = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in options.items()
        }
        declared = self._declared(op)
        # Messages suggest the first outputs, so an added one that this case lacks goes last.
        known = sorted(schema.outputs, key=lambda name: name in schema.added and name not in shared)
        with self._seeded(0 if schema.returned else options.get("seed", 0)):
            returned = self.functions[op](**binding.arguments(values | inputs | buffers))
            changed = [
                name
                for name in overwritten
                if name in (*schema.overwritten, *schema.added) and f"{name}_out" in schema.outputs
            ]
            if returned is None and "out" not in buffers:
                others = [name for name in overwritten if name not in changed or schema.returned]
                returned = _results.in_place(others, inputs, shared)
            if isinstance(returned, Mapping):
                returned = schema.named(returned)
            results = {f"{name}_out": inputs[name] for name in changed if name in inputs}
            if returned is not None or not results:
                results |= _results.by_name(returned, known, declared, buffers)
            # A declared output that is missing is a finding of its own kind.
            if leaves and all(name in results or name not in declared for name in upstream):
                results = _results.gradients(results, upstream, leaves) | results
        if device:
            device.copy_back()
        stored = {name: result for name, result in results.items() if name in shared}
        if not stored and not any(name in shared for name in declared):
            raise TypeError(f"it returned none of {', '.join(schema.outputs)}")
        for name, result in stored.items():
            _results.store(name, result, shared[name])
        notes = (_results.type_note(name, each, shared[name]) for name, each in stored.items())
        return list(results), [note for note in notes if note]

    @contextlib.contextmanager
    def _torch_modes(self) -> Iterator[None]:
        """Gradients are recorded, whatever modes the caller is in."""
        if self.settings.arrays != "torch":
            yield
            return
        import torch

        with torch.inference_mode(False), torch.enable_grad():
            yield

    def _is_on_device(self) -> bool:
        return self.settings.arrays == "torch" and self.settings.torch_device() != "cpu"

    def _is_device_spoiled(self) -> bool:
        return self._is_on_device() and is_spoiled(self.settings.device)

    @contextlib.contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        """Seeds torch's generator for one call, so that its dropout repeats."""
        if self.settings.arrays != "torch":
            yield
            return
        import torch

        on_cpu = self.settings.torch_device() == "cpu"
        with torch.random.fork_rng([] if on_cpu else None):
            (torch.default_generator.manual_seed if on_cpu else torch.manual_seed)(seed)
            yield
