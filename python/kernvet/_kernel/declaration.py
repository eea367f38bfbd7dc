"""What the search is told about a Python kernel. properties/worker/protocol.cpp reads this JSON."""

import os
from collections.abc import Mapping
from typing import Any

from kernvet._arrays import dtype_name, to_json
from kernvet._gpu.emulation import CheckedEmulation
from kernvet._kernel.call import BoundFunction
from kernvet._kernel.settings import Settings


def _guessed_ops(ops: Mapping[str, BoundFunction]) -> list[str]:
    """The ops to check when the command line names none: those that the function fits best."""

    def distance(op: str) -> tuple[bool, bool, bool]:
        binding = ops[op].binding
        return (
            bool(binding.buffers),  # (q, k, v, **more) is an attention, not a layer that writes q
            not binding.schema.guessed_first,  # (x, gamma) is an rmsnorm, not a layernorm
            binding.needs_usual_names(),  # (x, weight) is a linear, not an rmsnorm
        )

    least = min(map(distance, ops))
    # An op of the user's own is here only because it was named.
    return [op for op in ops if distance(op) == least or ops[op].schema.returned]


def _support_of(bound: BoundFunction, only_when_named: bool) -> dict[str, Any]:
    settings, binding = bound.settings, bound.binding
    binding.refuse_unasked([*bound.declared, *bound.overwritten])
    accepts = [name for name in binding.taken if name not in binding.upstream]
    # Autograd cannot follow a kernel into a buffer.
    by_autograd = settings.arrays == "torch" and not any(
        name in binding.buffers for name in binding.schema.upstream
    )
    if settings.backward and (by_autograd or binding.takes_upstream()):
        accepts += binding.drawn_upstream(bound.declared)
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
        "uses_autograd": by_autograd and not binding.names_upstream(),
        "only_when_named": only_when_named,
        "required": [
            binding.own_name(name) for name in settings.requires if name not in binding.buffers
        ],
        "owed": [name for name in bound.declared if name],
        "overwritten": bound.overwritten,
        "additions": False,
    }


def declaration_of(
    name: str,
    settings: Settings,
    ops: Mapping[str, BoundFunction],
    emulation: CheckedEmulation | None,
) -> str:
    guessed = _guessed_ops(ops)
    support = {op: _support_of(bound, op not in guessed) for op, bound in ops.items()}
    conventions = settings.conventions
    if any(bound.binding.implied() for bound in ops.values()) and "align" not in settings.fixed:
        # is_causal implies top_left. As a convention, that also holds for a replayed case.
        words = conventions.split("+") if isinstance(conventions, str) else conventions
        conventions = "+".join(dict.fromkeys([*filter(None, words), "top_left"]))
    options = {
        "precision": settings.precision,
        "conventions": conventions,
        "deterministic": settings.deterministic,
    }
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    place = emulation.summary() if emulation else f"on {settings.device}"
    untimed = "it is emulated" if emulation else "each call copies to the GPU"
    return to_json(
        {
            "name": name,
            "summary": f"Python, {settings.arrays} {place}"
            + ("; no real sizes under TRITON_INTERPRET" if interpreted else ""),
            "emulated": interpreted or emulation is not None,
            **dict.fromkeys(["runs_ptx", "skims"], emulation is not None),
            "ops": list(ops),
            "declared_options": to_json(
                {option: value for option, value in options.items() if value}
            ),
            **dict.fromkeys(["writes_f64", "on_gpu", "has_deterministic_mode"], False),
            "own_dropout": not settings.philox_dropout,
            "untimed": "" if settings.device == "cpu" else untimed,
            "support": support,
        }
    )
