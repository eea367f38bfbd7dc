"""A Python function as a backend: what it declares, and one call of it."""

import contextlib
import inspect
import json
import os
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from kernvet import _core
from kernvet._arrays import Bits, as_numpy, as_torch, dtype_name, is_torch, to_json
from kernvet._parameters import Binding
from kernvet._schema import schema_of

Function = TypeVar("Function", bound=Callable[..., Any])

# torch has one generator for all threads, and a call must have it to itself.
_TORCH_GENERATOR = threading.RLock()


@dataclass(frozen=True)
class Settings:
    """What `check` and `declare` take; docs/your-kernel.md explains each."""

    dtypes: Sequence[object] = ()
    fixed: Mapping[str, Any] = field(default_factory=dict)
    sizes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    head_dims: Sequence[int] = ()
    backward: bool = True
    strides: bool = True
    arrays: str = "torch"
    device: str = "cpu"
    precision: str = ""
    conventions: str | Sequence[str] = ""
    deterministic: bool = False
    philox_dropout: bool = False

    def pins(self) -> dict[str, list[str]]:
        sizes = {"D": self.head_dims, **self.sizes}
        pins = {name: [str(size) for size in choices] for name, choices in sizes.items() if choices}
        return pins | {name: [to_json(value)] for name, value in self.fixed.items()}


def declare(**settings: Any) -> Callable[[Function], Function]:
    """Attaches the settings of `check` to a function, for `--backend FILE.py:FUNC` too."""
    Settings(**settings)  # refuses unknown ones here

    def attach(function: Function) -> Function:
        function.kernvet_settings = settings  # type: ignore[attr-defined]
        return function

    return attach


class PythonKernel:
    def __init__(self, function: Callable[..., Any], **settings: Any) -> None:
        self.function = function
        self.settings = Settings(**{**getattr(function, "kernvet_settings", {}), **settings})
        parameters = inspect.signature(function).parameters
        self.bindings = {op: Binding(op, parameters) for op in _core.op_names()}
        self.name = getattr(function, "__name__", type(function).__name__)
        if self.settings.arrays not in ("torch", "numpy"):
            raise ValueError(f"arrays is {self.settings.arrays!r}, expected 'torch' or 'numpy'")
        if self.settings.arrays == "torch":
            self._require_torch()

    def _require_torch(self) -> None:
        try:
            import torch
        except ImportError as error:
            raise ValueError(
                "torch is not installed; install it, or pass arrays='numpy'"
            ) from error
        if torch.device(self.settings.device).type == "cuda" and not torch.cuda.is_available():
            raise _core.Unsupported(f"device is {self.settings.device!r}, but torch finds no GPU")

    def misfit(self, op: str) -> str | None:
        """Why the function cannot be a kernel of this op."""
        _core.describe(op)  # refuses an unknown op
        return self.bindings[op].misfit(self.name)

    def _support(self, op: str, only_when_named: bool) -> dict[str, Any]:
        settings, binding = self.settings, self.bindings[op]
        accepts = [name for name in binding.taken if name != "d_out"]
        can_differentiate = settings.arrays == "torch" or "d_out" in binding.taken
        if settings.backward and can_differentiate and "d_out" in binding.offered:
            accepts.append("d_out")
        implied = {name: [value] for name, value in binding.implied().items()}
        return {
            "accepts": accepts,
            "outputs": [],
            "dtypes": [dtype_name(dtype) for dtype in settings.dtypes],
            "fixed": implied | settings.pins(),
            "strides": settings.strides,
            "exclusive": binding.exclusive(),
            "unused": binding.unused(),
            "owes_gradients": binding.names_d_out(),
            "only_when_named": only_when_named,
        }

    def declaration(self, ops: Sequence[str]) -> str:
        settings = self.settings
        # A function (x, weight) is a linear by its own names, and an RMSNorm only if asked for.
        guessed = [op for op in ops if schema_of(op).guessed_first] or ops
        plain = [op for op in guessed if not self.bindings[op].needs_usual_names()] or guessed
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
        return to_json(
            {
                "name": self.name,
                "summary": f"Python, {settings.arrays} on {settings.device}"
                + ("; no real sizes under TRITON_INTERPRET" if interpreted else ""),
                "emulated": interpreted,
                "ops": ops,
                "options": to_json({name: value for name, value in options.items() if value}),
                "writes_f64": False,
                "own_dropout": not settings.philox_dropout,
                "untimed": "" if settings.device == "cpu" else "each call copies to the GPU",
                "support": support,
            }
        )

    def __call__(
        self, op: str, tensors: Mapping[str, Bits], options: str
    ) -> tuple[str, bytes, list[str], list[str]]:
        """Returns the status, its message, the outputs that were written, and notes."""
        try:
            with self._torch_modes():
                return "done", b"", *self._run(op, tensors, json.loads(options))
        except _core.Unsupported as reason:
            status, message = "unsupported", str(reason) or "it raised kernvet.Unsupported"
        except SystemExit as request:  # which would end the caller's tests as if they had passed
            status, message = "error", f"SystemExit, with exit status {request.code or 0}"
        except Exception as error:
            frames = error.__traceback__
            while frames is not None and frames.tb_frame.f_code.co_filename == __file__:
                frames = frames.tb_next
            summary = "".join(traceback.format_exception_only(error)).strip()
            status, message = "error", "\n".join([summary, *traceback.format_tb(frames)])
        return status, message.encode(errors="backslashreplace"), [], []

    def _run(
        self, op: str, bits: Mapping[str, Bits], options: dict[str, Any]
    ) -> tuple[list[str], list[str]]:
        input_names, output_names, _, _ = _core.describe(op)
        with_torch = self.settings.arrays == "torch"
        shared = {name: (as_torch if with_torch else as_numpy)(each) for name, each in bits.items()}
        inputs = {name: self._on_device(shared[name]) for name in input_names if name in shared}
        binding = self.bindings[op]
        by_autograd = with_torch and "d_out" in inputs and "d_out" not in binding.taken
        gradients = schema_of(op).gradients if by_autograd else {}
        leaves = {name: gradients[name] for name in inputs if gradients.get(name) in shared}
        for name in leaves:
            inputs[name] = inputs[name].detach().requires_grad_()
        values = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in options.items()
        }
        with self._seeded(options.get("seed", 0)):
            results = _by_name(self.function(**binding.arguments(values | inputs)), output_names)
            if leaves:
                results = _gradients(results, inputs, leaves) | results
        stored = {name: result for name, result in results.items() if name in shared}
        if not stored:
            raise TypeError(f"it returned none of {', '.join(output_names)}")
        for name, result in stored.items():
            _store(name, result, shared[name])
        notes = (_type_note(name, result, shared[name]) for name, result in stored.items())
        return list(results), [note for note in notes if note]

    def _torch_modes(self) -> contextlib.AbstractContextManager[object]:
        """Tensors that are made under the caller's inference mode could not record gradients."""
        if self.settings.arrays != "torch":
            return contextlib.nullcontext()
        import torch

        modes: contextlib.AbstractContextManager[object] = torch.inference_mode(False)
        return modes

    def _on_device(self, tensor: Any) -> Any:
        """The same strides, over a copy of the memory that they span."""
        if self.settings.device == "cpu" or not is_torch(tensor):
            return tensor
        span = 1 + sum(
            (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        memory = tensor.as_strided([span if tensor.numel() else 0], [1]).to(self.settings.device)
        return memory.as_strided(tensor.shape, tensor.stride())

    @contextlib.contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        """Seeds torch's generator for one call, so that its dropout repeats; gradients are on."""
        if self.settings.arrays != "torch":
            yield
            return
        import torch

        on_cpu = self.settings.device == "cpu"
        with _TORCH_GENERATOR, torch.random.fork_rng([] if on_cpu else None), torch.enable_grad():
            (torch.default_generator.manual_seed if on_cpu else torch.manual_seed)(seed)
            yield


def _by_name(results: Any, known: Sequence[str]) -> dict[str, Any]:
    if results is None or isinstance(results, tuple | list):
        raise TypeError(
            f"it returned {type(results).__name__}; return `out`, or a dict of outputs by name"
        )
    named = dict(results) if isinstance(results, Mapping) else {"out": results}
    if unknown := [name for name in named if name not in known]:
        raise TypeError(f"it returned {unknown}, but the outputs are: {', '.join(known)}")
    return {name: value for name, value in named.items() if value is not None}


def _gradients(
    results: Mapping[str, Any], inputs: Mapping[str, Any], leaves: Mapping[str, str]
) -> dict[str, Any]:
    import torch

    out = results.get("out")
    if out is None or not getattr(out, "requires_grad", False):
        if inputs["d_out"].numel() == 0:
            return {}
        raise TypeError("`out` has no gradient; for a forward-only kernel, pass backward=False")
    gradients = torch.autograd.grad(
        out, [inputs[name] for name in leaves], inputs["d_out"], materialize_grads=True
    )
    return dict(zip(leaves.values(), gradients, strict=True))


def _type_note(name: str, result: Any, target: Any) -> str | None:
    got, wanted = (str(each.dtype).removeprefix("torch.") for each in (result, target))
    if got == wanted or (name == "codes" and got == "uint8"):
        return None
    return f"{name} came back as {got} where the op gives {wanted}; it was converted, then judged"


def _store(name: str, result: Any, target: Any) -> None:
    # One scale may come in any shape.
    if tuple(result.shape) != tuple(target.shape) and not (
        name == "scale" and np.prod(result.shape) == np.prod(target.shape) == 1
    ):
        raise TypeError(f"{name} has shape {list(result.shape)}, expected {list(target.shape)}")
    if name == "codes" and "uint8" in str(result.dtype):
        result = result.view(target.dtype)
    if is_torch(target):
        import torch

        target.copy_(torch.as_tensor(result).detach().reshape(target.shape))
    else:
        target[...] = np.reshape(result, target.shape)
