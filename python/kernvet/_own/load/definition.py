"""A definition of FlashInfer-Bench or SOL-ExecBench: axes, typed tensors, and reference code."""

import contextlib
import functools
import itertools
import json
import linecache
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from kernvet import _core
from kernvet._arrays import OWN_NAMES, dtype_name
from kernvet._own.load.fp4 import FP4, FP4_NAMES, as_bytes, as_fp4, taking_fp4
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
from kernvet._own.load.sequences import Sequences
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
_RESIZE = "resize"  # if this option is off, a case has its workload's own axes and stored tensors
_SMALL_CASE = 2**20  # the elements up to which a workload keeps its whole cache
_SMALLER_CACHE = (
    "the workloads' pages were moved into smaller caches; --option resize=false keeps them whole"
)


def _dtype_of(name: str, declared: Mapping[str, Any]) -> torch.dtype:
    if declared["dtype"] in FP4_NAMES:
        if FP4 is None:
            raise _core.Unsupported(f"{name} is FP4, which needs PyTorch 2.8 or later")
        return torch.uint8
    if declared["dtype"] not in OWN_NAMES:
        raise _core.Unsupported(f"{name} is {declared['dtype']}, which kernvet does not have")
    return getattr(torch, declared["dtype"])


def _around(listed: Any) -> list[Any]:
    """A workload's scalar, and others that a kernel must take too. An integer gets no others, since
    it may be a size or an index."""
    if isinstance(listed, float):
        return [listed, listed / 2, *_SCALARS[float][:2]]
    return [listed, not listed] if isinstance(listed, bool) else [listed]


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
        self._choose_sizes()
        self._add_options()
        self._offer_constants(settings)
        if not self.listed:
            batches = self.sequences.long_batches(self.sizes, self._constants(self.requested))
            self.workloads += [(sizes, {}) for sizes in batches]
        self.counts_codes = True  # the last axis of a random FP4 input does, and not its bytes
        if self.fp4 & self.shapes.keys():
            self._find_fp4_packing()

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
        tensors = (*inputs.items(), *given["outputs"].items())
        self.fp4 = {name for name, each in tensors if each["dtype"] in FP4_NAMES}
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

    def _choose_sizes(self) -> None:
        """Finds the variable axes that a check draws, and those that follow from them."""
        stored = {n for n in self.shapes for w in self.listed if w.kind_of(n) == "safetensors"}
        integers = [n for n in self.shapes if self.types[n] in (torch.int32, torch.int64)]
        self.sequences = Sequences(self.shapes, integers, self.constraints)
        is_drawable = self.sequences.names >= {
            name for name in stored if not self.types[name].is_floating_point
        }
        if self.custom_inputs is not None or not is_drawable:
            self.sequences = Sequences(self.shapes, [], [])
        # Any other stored tensor may be valid only at its workload's axes, so no others are used.
        is_tied = bool(stored) and not self.sequences.names
        self.resizes_stored = bool(stored) and not is_tied
        bound = {
            name for axis in (*self.implied.values(), *self.derived.values()) for name in axis.names
        }
        free = [name for name in self.variable if name not in self.implied]
        self.implied |= self.sequences.ties(free)
        self.pools = [n for n in free if n in self.sequences.pool_axes() and n not in bound]
        self.sizes = [n for n in free if not is_tied and n not in (*self.implied, *self.pools)]
        for axis in set(self.sequences.offset_axes()) & set(self.sizes):
            self.domain[axis] = [f"2:{2**31}"]

    def _find_fp4_packing(self) -> None:
        """SOL-ExecBench halves the last axis of a random FP4 input. Some definitions have already
        halved it, and then their reference runs only on the shape as it is written."""
        for self.counts_codes in (True, False):
            for sizes, options in itertools.islice(self.probes(), 2):
                with contextlib.suppress(Exception):  # the check reports it later, with its case
                    inputs = self.draw(sizes, options, Values(1, "normal", torch.float32))
                    self.call_for(inputs, options)(inputs)
                    return
        self.counts_codes = True

    def _add_options(self) -> None:
        self.scalars = [name for name in self.positional if name not in self.shapes]
        as_listed: Options = {}  # a scalar's default stands for the value in the case's workload
        for name in self.scalars:
            dtype = self.types[name]
            kind: type = float if dtype.is_floating_point else bool if dtype == torch.bool else int
            listed = [w.inputs[name]["value"] for w in self.listed if w.kind_of(name) == "scalar"]
            self.add_option(name, _around(kind(listed[0])) if listed else _SCALARS[kind])
            if listed and kind is int:
                del self.usual[name]
            elif listed:
                as_listed[name] = kind(listed[0])
        self.options.append(
            {"name": _WORKLOAD, "kind": "integer", "default": None, "least": 1, "implicit": True}
        )
        if self.listed:
            self.usual[_WORKLOAD] = [f"1:{len(self.listed)}" if len(self.listed) > 1 else "1"]
        if self.resizes_stored:
            self.options.append(
                {"name": _RESIZE, "kind": "flag", "default": False, "implicit": True}
            )
            self.usual[_RESIZE] = ["true"]
        for number, each in enumerate(self.listed, 1):
            self.workloads.append((self._sizes_in(each), {_WORKLOAD: number} | as_listed))

    def _sizes_in(self, workload: Workload) -> Sizes:
        return {name: max(workload.axes[name], 1) for name in self.sizes}

    def _offer_constants(self, settings: Sequence[str]) -> None:
        """Makes each constant axis an option. A kernel may rely on its value, so it is never drawn,
        and changes only if the user sets it."""
        taken = (*RESERVED, _WORKLOAD, _RESIZE, *self.positional, *self.results)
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

    def _axes(self, variable: Sizes, options: Options) -> Sizes:
        axes = variable | self._constants(options)
        for name, axis in (*reversed(self.implied.items()), *self.derived.items()):
            axes.setdefault(name, axis.value(axes))
        return {name: self.sequences.pool_size(name, axes) for name in self.pools} | axes

    def _stored_axes(self, workload: Workload, options: Options) -> Sizes:
        """A real cache has up to a million pages, of which a workload uses few."""
        whole = self._axes(workload.axes, options)
        if not self.pools or not options.get(_RESIZE) or self._elements(whole) <= _SMALL_CASE:
            return whole
        fewer = {n: min(whole[n], self.sequences.pool_size(n, whole)) for n in self.pools}
        if whole | fewer != whole and _SMALLER_CACHE not in self.notes:
            self.notes.append(_SMALLER_CACHE)
        return whole | fewer

    def probes(self) -> Iterator[tuple[Sizes, Options]]:
        requested = self.requested | ({_RESIZE: True} if self.resizes_stored else {})
        if self.sequences.totals and self.sizes:
            # The costs are measured here, and grow as they should only if no sequence is empty.
            totals = {axis.text for axis in self.sequences.totals.values()}
            yield {n: 16 if n in totals else 3 for n in self.sizes}, self.defaults() | requested
        if self.sizes or not self.listed:
            yield from ((sizes, options | requested) for sizes, options in super().probes())
        by_size = sorted(
            zip(self.listed, self.workloads, strict=False),
            key=lambda each: self._elements(self._axes(each[0].axes, requested)),
        )
        for _, (sizes, options) in by_size[:1]:
            yield sizes, self.defaults() | options | requested

    def excuses(self, sizes: Sizes, options: Options, family: str) -> bool:
        workload = self._workload(options)
        given = self._scalars_in(workload)
        if any(options[name] != given[name] for name in self.scalars):
            return True
        if workload is None:
            return bool(self.sequences.names)  # a reference may refuse an empty sequence, say
        return family != "normal" or sizes != self._sizes_in(workload)

    def _scalars_in(self, workload: Workload | None) -> Options:
        scalars = {name: self.defaults()[name] for name in self.scalars}
        for name, default in scalars.items():
            if workload and workload.kind_of(name) == "scalar":
                scalars[name] = type(default)(workload.inputs[name]["value"])
        return scalars

    def _elements(self, axes: Sizes) -> int:
        return sum(math.prod(lengths_of(shape, axes)) for shape in self.shapes.values())

    def _random(self, name: str, shape: list[int], values: Values) -> torch.Tensor:
        dtype = self.types[name]
        if name in self.fp4 and self.counts_codes:
            if not shape or shape[-1] % 2 != 0:
                raise Unfit(f"{name} is FP4 with an odd width, but a byte holds two codes")
            shape = [*shape[:-1], shape[-1] // 2]
        if dtype.is_floating_point:
            return values.floats(name, shape, dtype)
        if dtype == torch.bool:
            return values.between(name, shape, 0, 1, dtype)
        limits = torch.iinfo(dtype)
        return values.between(
            name, shape, max(limits.min, -_INTEGERS), min(limits.max, _INTEGERS - 1), dtype
        )

    def _is_whole(self, workload: Workload, sizes: Sizes, options: Options) -> bool:
        """Whether a case takes its axes and its stored tensors from its workload."""
        if self.resizes_stored:
            return not options[_RESIZE] or sizes == self._sizes_in(workload)
        return not self.sizes

    def _stored(self, name: str, workload: Workload, axes: Sizes, values: Values) -> torch.Tensor:
        stored = workload.stored(name)
        if name in self.sequences.caches and any(axes[n] != workload.axes[n] for n in self.pools):
            return self.sequences.renumbered(name, stored, axes, values)
        return stored

    def draw(self, sizes: Sizes, options: Options, values: Values) -> Tensors:
        workload, defaults = self._workload(options), self.defaults()
        whole = workload if workload and self._is_whole(workload, sizes, options) else None
        axes = self._stored_axes(whole, options) if whole else self._axes(sizes, options)
        refuse_if_too_large(2 * self._elements(axes))
        usual = "random" if self.custom_inputs is None else "custom"
        kinds = {name: workload.kind_of(name) if workload else usual for name in self.positional}
        options |= {
            n: x for n, x in self._scalars_in(workload).items() if options[n] == defaults[n]
        }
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
        inputs, laid_out = {}, functools.cache(lambda: self.sequences.draw(axes, values))
        for name, shape in self.shapes.items():
            if whole and kinds[name] == "safetensors":
                inputs[name] = self._stored(name, whole, axes, values)
            elif name in self.sequences.names:
                inputs[name] = laid_out()[name].to(self.types[name])
            elif kinds[name] == "custom" and name in custom:
                inputs[name] = as_bytes(custom[name].detach()).to(self.types[name])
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
            # The last axis of an FP4 tensor may count its codes or its bytes.
            shapes = {name: shape for name, shape in self.shapes.items() if name not in self.fp4}
            sizes_of(shapes, inputs, self._constants(options))
        except ValueError as error:
            raise Invalid(str(error)) from error

        def call(tensors: Tensors) -> Tensors:
            given = options | as_fp4(tensors, self.fp4)
            returned = as_bytes(self.function(*(given[name] for name in self.positional)))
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

    def with_declared_types(self, kernel: Callable[..., Any]) -> Callable[..., Any]:
        return taking_fp4(kernel, self.fp4) if self.fp4 else kernel
