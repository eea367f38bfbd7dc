"""A definition of FlashInfer-Bench or SOL-ExecBench: axes, typed tensors, and reference code."""

import json
import linecache
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from kernvet import _core
from kernvet._arrays import OWN_NAMES, dtype_name
from kernvet._own.load.program import (
    RESERVED,
    Call,
    Invalid,
    Options,
    Program,
    Sizes,
    Tensors,
    Unfit,
    require_inputs,
    settings_in,
)
from kernvet._own.load.shapes import Axis, lengths_of, sizes_of
from kernvet._own.load.tracebacks import account_of
from kernvet._own.load.values import Values, seeded
from kernvet._own.load.workloads import MALFORMED, Workload, read_workloads
from kernvet._own.tape.fitness import refuse_if_too_large
from kernvet._own.tape.wide import Refused

_INTEGERS = 1024  # random integers lie within ± this, as in both benchmarks
_SCALARS: dict[type, list[Any]] = {float: [0.5, 0.125, 1.75], int: [1, 2, 3], bool: [True, False]}
_QUICK_AXIS = 512  # the advice for a slow check suggests constant axes of at most this
_WORKLOAD = "workload"  # the option that holds a workload's number, from 1


def _dtype_of(name: str, declared: Mapping[str, Any]) -> torch.dtype:
    if declared["dtype"] not in OWN_NAMES:
        raise _core.Unsupported(f"{name} is {declared['dtype']}, which kernvet does not have")
    return getattr(torch, declared["dtype"])


class Definition(Program):
    is_dense = True
    has_gradients = False
    judges_writes = False
    advice = "If its inputs must have a structure, as indices do, pass --workload FILE.jsonl."

    def __init__(self, path: Path, workloads: str, settings: Sequence[str]) -> None:
        try:
            given = json.loads(path.read_bytes())
            super().__init__(given["name"])
            self._read(given)
        except MALFORMED as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise Invalid(f"{path} is no valid definition: {cause}") from error
        self._run_code(
            given["reference"], f"{path}:reference", given.get("custom_inputs_entrypoint")
        )
        self.listed = (
            read_workloads(Path(workloads), given["name"], self.variable) if workloads else []
        )
        self.advice = "" if workloads else self.advice
        # A stored tensor may hold indices into any axis, so then only the workloads' axes are used.
        is_tied = any(w.kind_of(n) == "safetensors" for w in self.listed for n in self.shapes)
        self.sizes = [] if is_tied else [n for n in self.variable if n not in self.implied]
        self._add_options()
        self._offer_constants(settings)

    def _read(self, given: Mapping[str, Any]) -> None:
        axes, inputs = given["axes"], given["inputs"]
        self.constant = {n: int(a["value"]) for n, a in axes.items() if a["type"] == "const"}
        self.derived = {n: Axis(a["expression"]) for n, a in axes.items() if a["type"] == "expr"}
        self.variable = [name for name, axis in axes.items() if axis["type"] == "var"]
        if taken := [name for name in (*self.variable, *inputs) if name in (*RESERVED, _WORKLOAD)]:
            raise ValueError(f"kernvet has its own meaning for the name {taken[0]}")
        self.positional = list(inputs)
        self.types = {name: _dtype_of(name, each) for name, each in inputs.items()}
        self.results = {name: _dtype_of(name, each) for name, each in given["outputs"].items()}
        self.shapes = {
            name: [Axis(axis) for axis in each["shape"]]
            for name, each in inputs.items()
            if each.get("shape") is not None
        }
        used = [*(axis for shape in self.shapes.values() for axis in shape), *self.derived.values()]
        if unknown := [name for axis in used for name in axis.names if name not in axes]:
            raise ValueError(f"it has no axis {unknown[0]}")
        if not isinstance(given["reference"], str) or not self.shapes:
            raise ValueError("it needs the reference's code, and a tensor among its inputs")
        self.constraints = [str(each) for each in given.get("constraints") or ()]
        self.implied: dict[str, Axis] = {}  # variable axes that a constraint "a == b + 1" defines
        for left, _, right in (each.partition("==") for each in self.constraints):
            try:
                axis = Axis(right)
            except ValueError:
                continue
            if left.strip() in self.variable and set(axis.names) <= axes.keys() - {
                left.strip(),
                *self.implied,
                *self.derived,
            }:
                self.implied[left.strip()] = axis
        usual = [
            dtype_name(each)
            for each in (*(self.types[n] for n in self.shapes), *self.results.values())
        ]
        self.domain["dtype"] = [next((n for n in usual if n in ("f32", "f16", "bf16")), "f32")]

    def _run_code(self, code: str, label: str, entrypoint: str | None) -> None:
        linecache.cache[label] = len(code), None, code.splitlines(True), label  # for tracebacks
        names: dict[str, Any] = {"__name__": self.name}
        try:
            exec(compile(code, label, "exec"), names)
        except (Exception, SystemExit) as error:
            raise Invalid(f"running {label} failed: {account_of(error)}") from error
        for name in filter(None, ("run", entrypoint)):
            if not callable(names.get(name)):
                raise Invalid(f"{label} defines no function {name}")
        self.function, self.custom_inputs = names["run"], names.get(entrypoint or "")

    def _add_options(self) -> None:
        self.scalars = [name for name in self.positional if name not in self.shapes]
        for name in self.scalars:
            dtype = self.types[name]
            kind: type = float if dtype.is_floating_point else bool if dtype == torch.bool else int
            listed = [w.inputs[name]["value"] for w in self.listed if w.kind_of(name) == "scalar"]
            self.add_option(name, [kind(listed[0])] if listed else _SCALARS[kind])
            if listed:  # each workload then sets it
                del self.usual[name]
        self.options.append(
            {"name": _WORKLOAD, "kind": "integer", "default": None, "least": 1, "implicit": True}
        )
        if self.listed:
            self.usual[_WORKLOAD] = [f"1:{len(self.listed)}" if len(self.listed) > 1 else "1"]
        for number, each in enumerate(self.listed, 1):
            sizes = {name: max(each.axes[name], 1) for name in self.sizes}
            self.workloads.append((sizes, {_WORKLOAD: number}))

    def _offer_constants(self, settings: Sequence[str]) -> None:
        """Makes each constant axis an option. A kernel may rely on its value, so it is never drawn,
        and changes only if the user sets it."""
        taken = (*RESERVED, _WORKLOAD, *self.positional, *self.results)
        self.settable = [name for name in self.constant if name not in taken]
        self.options += [
            {"name": name, "kind": "integer", "default": self.constant[name], "implicit": True}
            | {"least": min(self.constant[name], 1)}
            for name in self.settable
        ]
        self.requested: Options = {}
        for name, values, numbers in settings_in(settings, self.settable):
            self.usual[name], self.requested[name] = values, max(*numbers, 1)

    def _constants(self, options: Options) -> Sizes:
        return self.constant | {n: options[n] for n in self.settable if options.get(n) is not None}

    def how_to_shrink(self) -> str:
        now = self._constants(self.requested)
        large = {name: now[name] for name in self.settable if now[name] > _QUICK_AXIS}
        if not large:
            return ""
        divisor = 2 ** math.ceil(math.log2(max(large.values()) / _QUICK_AXIS))
        flags = " ".join(f"--option {n}={max(size // divisor, 1)}" for n, size in large.items())
        return f"if the kernel takes other sizes, make the constant axes smaller, as with {flags}"

    def _workload(self, options: Options) -> Workload | None:
        number = options[_WORKLOAD] or min(1, len(self.listed))
        if number > len(self.listed):
            raise Invalid(f"workload is {number}, but --workload gives {len(self.listed)}")
        return self.listed[number - 1] if number else None

    def _axes(self, sizes: Sizes, workload: Workload | None, options: Options) -> Sizes:
        axes = (sizes if self.sizes or workload is None else workload.axes) | self._constants(
            options
        )
        for name, axis in (*reversed(self.implied.items()), *self.derived.items()):
            axes.setdefault(name, axis.value(axes))
        return axes

    def probes(self) -> Iterator[tuple[Sizes, Options]]:
        if self.sizes or not self.listed:
            yield from ((sizes, options | self.requested) for sizes, options in super().probes())
        by_size = sorted(
            zip(self.listed, self.workloads, strict=True),
            key=lambda each: self._elements(self._axes(each[1][0], each[0], self.requested)),
        )
        for _, (sizes, options) in by_size[:1]:
            yield sizes, self.defaults() | options | self.requested

    def excuses(self, sizes: Sizes, options: Options, family: str) -> bool:
        is_listed = any(sizes == each for each, _ in self.workloads)
        defaults = self.defaults()
        is_varied = any(options[name] != defaults[name] for name in self.scalars)
        return not (is_listed and family == "normal") if self.listed else is_varied

    def _elements(self, axes: Sizes) -> int:
        return sum(math.prod(lengths_of(shape, axes)) for shape in self.shapes.values())

    def _random(self, name: str, shape: list[int], values: Values) -> torch.Tensor:
        dtype = self.types[name]
        if dtype.is_floating_point:
            return values.floats(name, shape, dtype)
        if dtype == torch.bool:
            return values.between(name, shape, 0, 1, dtype)
        limits = torch.iinfo(dtype)
        return values.between(
            name, shape, max(limits.min, -_INTEGERS), min(limits.max, _INTEGERS - 1), dtype
        )

    def draw(self, sizes: Sizes, options: Options, values: Values) -> Tensors:
        workload, defaults = self._workload(options), self.defaults()
        axes = self._axes(sizes, workload, options)
        refuse_if_too_large(2 * self._elements(axes))
        usual = "random" if self.custom_inputs is None else "custom"
        kinds = {name: workload.kind_of(name) if workload else usual for name in self.positional}
        for name in self.scalars:
            if workload and kinds[name] == "scalar" and options[name] == defaults[name]:
                options[name] = type(defaults[name])(workload.inputs[name]["value"])
        custom = {}
        if "custom" in kinds.values():
            if self.custom_inputs is None:
                raise Invalid(
                    "a workload has custom inputs, but there is no custom_inputs_entrypoint"
                )
            with seeded(values.seed):
                scalars = {name: options[name] for name in self.scalars}
                custom = self.custom_inputs(axes | scalars, torch.device("cpu"))
        for name in self.scalars:
            if kinds[name] == "custom" and name in custom:
                options[name] = type(defaults[name])(custom[name])
        inputs = {}
        for name, shape in self.shapes.items():
            if workload and kinds[name] == "safetensors":
                inputs[name] = workload.stored(name)
            elif kinds[name] == "custom" and name in custom:
                inputs[name] = custom[name].detach().to(self.types[name])
            elif kinds[name] == "custom" and workload:
                raise Invalid(f"{workload.place}: custom_inputs_entrypoint returns no {name}")
            else:
                inputs[name] = self._random(name, lengths_of(shape, axes), values)
        self._check_constraints(options | axes | inputs)
        return inputs

    def _check_constraints(self, names: dict[str, Any]) -> None:
        for constraint in self.constraints:
            try:
                holds = bool(eval(constraint, {"torch": torch, **names}))
            except Exception:  # some constraints are written in prose, not in Python
                continue
            if not holds:
                raise Unfit(f"the draw breaks the constraint {constraint}")

    def call_for(self, inputs: Tensors, options: Options) -> Call:
        require_inputs(list(self.shapes), inputs)
        try:
            sizes_of(self.shapes, inputs, self._constants(options))
        except ValueError as error:
            raise Invalid(str(error)) from error

        def call(tensors: Tensors) -> Tensors:
            returned = self.function(*((options | tensors)[name] for name in self.positional))
            if isinstance(returned, Mapping):
                returned = [returned[name] for name in self.results]
            items = returned if isinstance(returned, tuple | list) else [returned]
            if returned is None or len(items) != len(self.results):
                raise Refused(f"it must return its outputs, {', '.join(self.results)}")
            return {
                name: torch.as_tensor(each).to(dtype)
                for (name, dtype), each in zip(self.results.items(), items, strict=True)
            }

        return call
