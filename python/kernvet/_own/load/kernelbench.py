"""A KernelBench task: a file with `Model`, `get_inputs` and `get_init_inputs`."""

import ast
import contextlib
import functools
import inspect
import math
import sys
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from kernvet._own.load import costs
from kernvet._own.load.modules import CONSTRUCTION_SEED, ModuleState, is_module
from kernvet._own.load.program import (
    RESERVED,
    Call,
    Cost,
    Invalid,
    Options,
    Program,
    Sizes,
    Tensors,
    require_inputs,
    settings_in,
)
from kernvet._own.load.tracebacks import account_of
from kernvet._own.load.values import FAMILIES, Values, rounded, seeded
from kernvet._own.tape import aten as ops
from kernvet._own.tape.fitness import refuse_if_too_large

Settings = tuple[tuple[str, Any], ...]  # new values for the task file's global sizes

_SMALL_WORK = 1e8  # nanoseconds; the limit for a probe, and for the sizes that a refusal suggests
_LEAST_HALVED = 8  # below it, a number is more likely a stride or a window than a size


def _is_size(value: Any) -> bool:
    items = value if isinstance(value, tuple | list) and value else [value]
    return all(type(each) is int for each in items)


def _assigned(statement: ast.stmt) -> list[str]:
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return []
    names = (each for each in ast.walk(statement) if isinstance(each, ast.Name))
    return [each.id for each in names if isinstance(each.ctx, ast.Store)]


class _Counter(TorchDispatchMode):  # type: ignore[misc]
    """Estimates the cost of a forward pass on meta tensors, since the real one may not fit."""

    elements, nanoseconds = 0, 0.0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        returned = op(*arguments, **(keywords or {}))
        first, name = returned[0] if isinstance(returned, tuple) else returned, ops.name_of(op)
        if isinstance(first, torch.Tensor) and not op.is_view:
            steps = 4 if ops.kind_of(op) is ops.Kind.UNKNOWN else 1  # a fused op is several
            self.nanoseconds += steps * costs.NANOSECONDS_PER_STEP
            self.elements += steps * first.numel()
            if name in ("addmm", "baddbmm"):
                name, arguments = "mm", arguments[1:]
            self.nanoseconds += sum(costs.nanoseconds_of_product(name, arguments, first))
        return returned


class _Redrawn(TorchFunctionMode):  # type: ignore[misc]
    """Makes rand and randn in get_inputs return values of the case's family. Whatever get_inputs
    then does to them, such as a softmax, still happens."""

    def __init__(self, values: Values) -> None:
        super().__init__()
        self.values, self.count = values, 0

    def __torch_function__(
        self, function: Any, _: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        result = function(*arguments, **(named or {}))
        is_random = function in (torch.rand, torch.randn, torch.rand_like, torch.randn_like)
        if is_random and result.ndim > 0 and self.values.family != "task":
            self.count += 1
            return self.values.floats(f"input {self.count}", result.shape, result.dtype)
        return result


class _WithoutGpu(TorchFunctionMode, contextlib.ContextDecorator):  # type: ignore[misc]
    """Leaves tensors where they are when a task asks for CUDA, since the reference needs no GPU."""

    def __torch_function__(
        self, function: Any, _: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        def kept(value: Any) -> Any:
            is_cuda = isinstance(value, str | torch.device) and str(value).startswith("cuda")
            return torch.get_default_device() if is_cuda else value

        if function is torch.Tensor.cuda:
            return arguments[0]
        return function(*map(kept, arguments), **{n: kept(v) for n, v in (named or {}).items()})


class _Sized:
    """The task's file, run with one choice of its sizes."""

    def __init__(self, task: "Task", names: dict[str, Any]) -> None:
        self.task, self.names = task, names

    def build(self, model: Any) -> torch.nn.Module:
        with seeded(CONSTRUCTION_SEED):
            arguments = self.names["get_init_inputs"]()
        with seeded(CONSTRUCTION_SEED):
            return model(*arguments)

    @functools.cached_property
    def arguments(self) -> dict[str, Any]:
        """The arguments of forward, by name. The tensors are on the meta device."""
        with torch.device("meta"):
            given = self.names["get_inputs"]()
        parameters = list(inspect.signature(self.names["Model"].forward).parameters.values())[1:]
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        names += [f"input{place}" for place in range(len(names), len(given))]
        taken = {*self.task.own_sizes, *RESERVED, "out"}
        return {n + "_" * (n in taken): each for n, each in zip(names, given, strict=False)}

    @functools.cached_property
    def state(self) -> ModuleState:
        taken = [*self.arguments, *self.task.own_sizes, "out"]
        return ModuleState(self.build(self.names["Model"]), taken)

    @functools.cached_property
    def traced(self) -> tuple[Cost, float, list[str], bool]:
        """Runs forward on meta tensors. Returns its cost, the number of elements that it holds,
        the names of the parameters, and whether it ran to its end."""
        counter, is_whole = _Counter(), True
        with torch.device("meta"), torch.no_grad():
            model = self.build(self.names["Model"])
            try:
                with counter:
                    model(*self.arguments.values())
            except Exception:  # it may depend on values, which these tensors do not have
                is_whole = False
        given = [*self.arguments.values(), *model.parameters()]
        held = sum(each.numel() for each in given if isinstance(each, torch.Tensor))
        nanoseconds, size = (
            of_input * held + of_step * counter.elements
            for of_input, of_step in zip(costs.OF_INPUT, costs.OF_STEP, strict=True)
        )
        cost = Cost(nanoseconds + counter.nanoseconds, size, {})
        return cost, held + counter.elements, list(model.state_dict()), is_whole

    def filled(self, tensors: Mapping[str, Any]) -> list[Any]:
        return [tensors.get(name, each) for name, each in self.arguments.items()]


class Task(Program):
    is_dense = True
    keeps_to_default_stream = True
    judges_writes = False
    families = ("task", *FAMILIES)

    def __init__(self, path: Path, settings: Sequence[str]) -> None:
        super().__init__(path.stem if path.stem[:1].isalpha() else f"task_{path.stem}")
        self.path = path
        sys.path.insert(0, str(path.resolve().parent))
        try:
            with tokenize.open(path) as source:
                self.tree = ast.parse(source.read(), str(path))
            names = self._names_with(())
        except (Exception, SystemExit) as error:
            raise Invalid(f"importing {path} failed: {account_of(error)}") from error
        for name in ("Model", "get_inputs", "get_init_inputs"):
            if not callable(names.get(name)):
                raise Invalid(
                    f"{path} has no {name}, so it is no KernelBench task; name an op in it as "
                    f"{path}:OP"
                )
        assigned = dict.fromkeys(n for each in self.tree.body for n in _assigned(each))
        self.own_sizes = {
            n: names[n] for n in assigned if _is_size(names.get(n)) and n not in RESERVED
        }
        for name, value in self.own_sizes.items():
            kind = "integer" if isinstance(value, int) else "list"
            self.options.append({"name": name, "kind": kind, "default": None, "implicit": True})
        self.dtypes, self.usual = ["f32"], {"backward": ["false"]}
        self.largest = self._read_settings(settings)
        self.sized = functools.lru_cache(2)(lambda given: _Sized(self, self._names_with(given)))

    def _read_settings(self, settings: Sequence[str]) -> Options:
        """Notes the values that the user gave for the sizes, and returns the largest of each."""
        largest = self.defaults()
        for name, values, numbers in settings_in(settings, self.own_sizes):
            self.usual[name] = values
            largest[name] = max(numbers) if isinstance(self.own_sizes[name], int) else numbers
        return largest

    def _names_with(self, settings: Settings) -> dict[str, Any]:
        """Runs the file, and returns its globals. Each size is replaced right after it is assigned,
        so that whatever the file computes from it follows."""
        body, given = [], dict(settings)
        for statement in self.tree.body:
            body.append(statement)
            for name in (name for name in _assigned(statement) if name in given):
                body += ast.parse(f"{name} = {given[name]!r}").body
        names: dict[str, Any] = {"__name__": self.path.stem, "__file__": str(self.path)}
        with seeded(CONSTRUCTION_SEED), _WithoutGpu():
            exec(compile(ast.Module(body, []), str(self.path), "exec"), names)
        for name in ("get_inputs", "get_init_inputs"):
            if callable(names.get(name)):
                names[name] = _WithoutGpu()(names[name])
        return names

    def _at(self, options: Options) -> _Sized:
        given = {
            name: tuple(each) if isinstance(each, list) else each
            for name, each in options.items()
            if each not in (None, [], ())
        }
        return self.sized(tuple(sorted(given.items())))

    def _halvings(self, options: Options) -> Iterator[Options]:
        """Yields the options with one size halved, from the largest size down. Each is halved
        alone, and then with all sizes that equal it, since the task may need them equal."""
        now = {name: self._at(options).names[name] for name in self.own_sizes}
        numbers = [
            (each, name, place)
            for name, value in now.items()
            for place, each in enumerate([value] if isinstance(value, int) else value)
            if each >= _LEAST_HALVED
        ]
        for number in sorted(numbers, key=lambda each: -each[0]):
            for group in ([number], [each for each in numbers if each[0] == number[0]]):
                changed: Options = {}
                for size, name, place in group:
                    old = changed.get(name, now[name])
                    is_one = isinstance(old, int)
                    changed[name] = (
                        size // 2 if is_one else [*old[:place], size // 2, *old[place + 1 :]]
                    )
                yield options | changed

    def _shrunk(self, options: Options) -> Options:
        """Halves sizes until a case is quick, but only so that the model still runs, and keeps the
        same parameters."""
        *_, parameters, is_whole = self._at(options).traced

        def work(each: Options) -> float:
            try:
                traced = self._at(each).traced
            except Exception:  # these sizes do not fit each other
                return math.inf
            is_same = traced[2:] == (parameters, is_whole)
            return traced[0].nanoseconds if is_same else math.inf

        tried = [(work(options), options)]
        while tried[-1][0] > _SMALL_WORK:
            halved = ((work(each), each) for each in self._halvings(tried[-1][1]))
            if (smaller := next((each for each in halved if each[0] < tried[-1][0]), None)) is None:
                # The weights alone are costly. The smallest inputs would save little more, and a
                # batch norm over two values is too ill-conditioned to judge anything by.
                return next(each for cost, each in tried if cost <= 2 * tried[-1][0])
            tried.append(smaller)
        return tried[-1][1]

    @functools.cached_property
    def small(self) -> Options:
        return self._shrunk(self.largest)

    def probes(self) -> Iterator[tuple[Sizes, Options]]:
        yield {}, self.small

    def known_costs(self) -> list[Cost]:
        return [self._at(self.largest).traced[0]]

    def is_constant(self, name: str) -> bool:
        return name in self.constants

    def excuses(self, sizes: Sizes, options: Options, family: str) -> bool:
        return family != "task"

    def how_to_shrink(self) -> str:
        flags = " ".join(
            f"--option {name}={str(size).replace(' ', '').strip('[]')}"
            for name, size in self.small.items()
            if size is not None
        )
        return f"make the task smaller, as with {flags}" if flags else "it has no size to set"

    def draw(self, sizes: Sizes, options: Options, values: Values) -> Tensors:
        sized = self._at(options)
        refuse_if_too_large(sized.traced[1])
        with seeded(values.seed), _Redrawn(values):
            given = sized.names["get_inputs"]()
        inputs = {
            name: rounded(each, values.dtype) if each.is_floating_point() else each
            for name, each in zip(sized.arguments, given, strict=True)
            if isinstance(each, torch.Tensor)
        }
        self.constants, self.has_weights = sized.state.constants, bool(sized.state.paths)
        return inputs | sized.state.draw(values)

    def call_for(self, inputs: Tensors, options: Options) -> Call:
        sized = self._at(options)
        wanted = {n: each for n, each in sized.arguments.items() if isinstance(each, torch.Tensor)}
        require_inputs(list(wanted), inputs)
        refuse_if_too_large(math.fsum(each.numel() for each in inputs.values()))
        sized.state.validate(inputs)
        return lambda tensors: sized.state.call(tensors, sized.filled(tensors), {})

    def kernel_from(self, kernel: Any, inputs: Sequence[str]) -> Any:
        if not (inspect.isclass(kernel) and is_module(kernel)):
            raise Invalid("the answer to a KernelBench task is a class, as in answer.py:ModelNew")
        # An answer often repeats the task's sizes, and reads its own copies.
        theirs = getattr(
            inspect.unwrap(inspect.getattr_static(kernel, "forward")), "__globals__", {}
        )
        copies = [name for name, value in self.own_sizes.items() if theirs.get(name) == value]

        @functools.lru_cache(1)
        def built(sized: _Sized, device: torch.device, dtype: torch.dtype) -> torch.nn.Module:
            theirs.update({name: sized.names[name] for name in copies})
            return sized.build(kernel).to(device, dtype)

        def run(**given: Any) -> Any:
            tensors = {name: given.pop(name) for name in inputs}
            sized = self._at(given)
            floats = [each for each in tensors.values() if each.is_floating_point()]
            first = (floats or [torch.empty(0)])[0]
            with torch.set_grad_enabled(any(each.requires_grad for each in floats)):
                other = built(sized, first.device, first.dtype)
                return sized.state.call_other(other, tensors, sized.filled(tensors), {})

        return run
