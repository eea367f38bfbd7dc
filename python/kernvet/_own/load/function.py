"""`@kernvet.op`: a function or a module, and the shapes of its inputs."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from kernvet._arrays import LIBRARY_NAMES, dtype_name
from kernvet._kernel.settings import pin_words
from kernvet._own.load.modules import CONSTRUCTION_SEED, ModuleState, is_module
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
)
from kernvet._own.load.shapes import Axis, lengths_of, sizes_of
from kernvet._own.load.values import Values, seeded

_INTEGERS = 100  # an integer input with no declared range lies within ± this


@dataclass(frozen=True)
class Input:
    """A tensor with a type or a range of its own. `below=n` gives integers from 0 to n - 1, and
    `between` includes both ends. A bound is a number, or an expression of sizes such as "2*V"."""

    shape: str
    dtype: object = None
    below: int | str | None = None
    between: tuple[float | str, float | str] | None = None


def _axis(text: str) -> Axis:
    """In kernvet.op, T/2 rounds down, as T//2 does."""
    return Axis(re.sub("/+", "//", text))


class _Drawer:
    def __init__(self, name: str, declared: Input) -> None:
        self.name = name
        if not isinstance(declared.shape, str):
            raise TypeError(f"{name} has the shape {declared.shape!r}; write it as in 'T E'")
        if declared.below is not None and declared.between is not None:
            raise TypeError(f"{name} takes either below or between")
        self.shape = [_axis(each) for each in declared.shape.split()]
        dtype = declared.dtype or (None if declared.below is None else "i64")
        self.dtype: Any = getattr(torch, LIBRARY_NAMES[dtype_name(dtype)]) if dtype else None
        self.is_float = self.dtype is None or self.dtype.is_floating_point
        self.is_open = declared.below is not None and not self.is_float
        bounds = (declared.between or ()) if declared.below is None else (0, declared.below)
        if len(bounds) not in (0, 2):
            raise TypeError(f"{name} has between={bounds!r}, expected (low, high)")
        self.bounds = [_axis(each) if isinstance(each, str) else each for each in bounds]
        axes = [each for each in (*self.shape, *self.bounds) if isinstance(each, Axis)]
        self.names = [name for axis in axes for name in axis.names]

    def draw(self, sizes: Mapping[str, Any], values: Values) -> torch.Tensor:
        shape = lengths_of(self.shape, sizes)
        if min(shape, default=0) < 0:
            raise Unfit(f"an axis of {self.name} is negative")
        if self.bounds:
            low, high = (b.value(sizes) if isinstance(b, Axis) else b for b in self.bounds)
        elif self.is_float:
            return values.floats(self.name, shape, self.dtype)
        else:
            low = -_INTEGERS if self.dtype.is_signed else 0
            high = 1 if self.dtype == torch.bool else _INTEGERS
        if low > high - self.is_open:
            raise Unfit(f"the range of {self.name} is empty")
        return values.between(self.name, shape, low, high - self.is_open, self.dtype)


def _named_parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(function).parameters.values()
    return {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _taken_by(function: Callable[..., Any], offered: Mapping[str, Any]) -> dict[str, Any]:
    return {name: offered[name] for name in _named_parameters(function) if name in offered}


class Function(Program):
    advice = (
        "If it is not meant for such sizes, say so in kernvet.op: with an axis such as 2*F or T+2, "
        "or with sizes={'T': range(3, 4097)}."
    )

    def __init__(self, function: Any, declared: dict[str, Any]) -> None:
        super().__init__(getattr(function, "__name__", type(function).__name__))
        self.function, self.has_weights = function, is_module(function)
        self.prepare = declared.pop("prepare") if callable(declared.get("prepare")) else None
        self.may_be_hollow = not self.has_weights and self.prepare is None
        domain = declared.pop("sizes") if isinstance(declared.get("sizes"), Mapping) else {}
        self.drawers: dict[str, _Drawer] = {}
        self.choices: dict[str, list[Any]] = {}
        for name, each in declared.items():
            if isinstance(each, str | Input):
                self.drawers[name] = _Drawer(name, Input(each) if isinstance(each, str) else each)
            else:
                self.choices[name] = list(each) if isinstance(each, list | range) else [each]
                self.add_option(name, self.choices[name])
        named = dict.fromkeys(name for each in self.drawers.values() for name in each.names)
        self.sizes = [name for name in named if name not in self.choices]
        self.domain = {name: pin_words(name, each) for name, each in domain.items()}
        self._check_names()
        self.by_position, self.by_name = self._match_parameters(list(declared))
        self.positional = self.by_position + self.by_name
        self.state_for = functools.lru_cache(4)(self._state_for)
        self.constants: set[str] = set()

    def _check_names(self) -> None:
        if not self.drawers:
            raise TypeError("kernvet.op needs the shape of each input, as in x='T E'")
        for name in (*self.sizes, *self.choices):
            if name in RESERVED or (name in self.sizes and name in self.drawers):
                raise TypeError(f"the name {name} is taken; give the size or the option another")
        if unknown := [name for name in self.domain if name not in self.sizes]:
            raise TypeError(f"sizes names {unknown[0]}, which is in no shape")

    def _match_parameters(self, declared: list[str]) -> tuple[list[str], list[str]]:
        """Splits the declared names into those passed by position and those passed by keyword.

        Tensors go by position to a function with no signature, or to a module whose forward has
        other names for them.
        """
        function, is_class = self.function, isinstance(self.function, type)
        if is_class and is_module(function):
            built_with = _named_parameters(function)
            parameters = dict(list(_named_parameters(function.forward).items())[1:])
            declared = [n for n in declared if n in parameters or n not in built_with]
        else:
            try:
                parameters = _named_parameters(getattr(function, "forward", function))
            except ValueError:
                parameters = {}
        in_shapes = {name for each in self.drawers.values() for name in each.names}
        declared = [name for name in declared if name in parameters or name not in in_shapes]
        if not parameters or is_module(function):
            strangers = [name for name in declared if name not in parameters]
            if tensors := [name for name in strangers if name in self.drawers]:
                tensors = [name for name in declared if name in self.drawers]
                return tensors, [name for name in declared if name not in tensors]
        if unknown := [name for name in declared if name not in parameters]:
            raise TypeError(
                f"{self.name} has no parameter {unknown[0]}; it has {', '.join(parameters)}"
            )
        for name, each in parameters.items():
            if each.default is each.empty and name not in declared:
                raise TypeError(
                    f"{self.name} needs {name}; give kernvet.op its shape, as in {name}='T E', or "
                    f"its choices, as in {name}=[1, 2]"
                )
        ordered = [name for name in parameters if name in declared]
        only = [n for n in ordered if parameters[n].kind is inspect.Parameter.POSITIONAL_ONLY]
        return only, ordered[len(only) :]

    def _state_for(self, built_with: tuple[tuple[str, Any], ...]) -> ModuleState:
        with seeded(CONSTRUCTION_SEED):
            is_class = isinstance(self.function, type)
            module = self.function(**dict(built_with)) if is_class else self.function
        state = ModuleState(module, [*self.drawers, *self.choices, *self.sizes])
        self.constants |= state.constants
        return state

    def _state(self, known: Mapping[str, Any]) -> ModuleState:
        built_with = _taken_by(self.function, known) if isinstance(self.function, type) else {}
        return self.state_for(tuple(built_with.items()))

    def stored_inputs(self) -> Tensors:
        if not isinstance(self.function, torch.nn.Module):
            return {}
        state = ModuleState(self.function, [*self.drawers, *self.choices, *self.sizes])
        return {name: state.state[path] for name, path in state.paths.items()}

    def is_constant(self, name: str) -> bool:
        return name in self.constants

    def variants(self) -> Iterator[Options]:
        return ({name: each} for name, choices in self.choices.items() for each in choices[1:4])

    def draw(self, sizes: Sizes, options: Options, values: Values) -> Tensors:
        known = sizes | options
        inputs = {name: each.draw(known, values) for name, each in self.drawers.items()}
        if is_module(self.function):
            inputs |= self._state(known).draw(values)
        if self.prepare is not None:
            with seeded(values.seed):
                inputs = _prepared(self.prepare, inputs, known)
        return inputs

    def _known(self, inputs: Tensors, options: Options) -> dict[str, Any]:
        require_inputs(list(self.drawers), inputs)
        for name, drawer in self.drawers.items():
            if inputs[name].is_floating_point() != drawer.is_float:
                wanted = "a float type" if drawer.is_float else dtype_name(drawer.dtype)
                raise Invalid(f"{name} is {dtype_name(inputs[name].dtype)}, expected {wanted}")
        try:
            return sizes_of({n: each.shape for n, each in self.drawers.items()}, inputs, options)
        except ValueError as error:
            raise Invalid(str(error)) from error

    def _arguments(self, given: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        return [given[n] for n in self.by_position], {n: given[n] for n in self.by_name}

    def call_for(self, inputs: Tensors, options: Options) -> Call:
        known = self._known(inputs, options)
        if is_module(self.function):
            state = self._state(known)
            state.validate(inputs)
            return lambda tensors: state.call(tensors, *self._arguments(options | tensors))

        def call(tensors: Tensors) -> Any:
            arguments, named = self._arguments(options | tensors)
            return self.function(*arguments, **named)

        return call

    def kernel_from(self, kernel: Any, inputs: Sequence[str]) -> Any:
        kernel = kernel.program.function if isinstance(kernel, OwnFunction) else kernel
        if not (is_module(kernel) and is_module(self.function)):
            return None

        def run(**given: Any) -> Any:
            tensors = {name: given.pop(name) for name in inputs}
            known = self._known(tensors, given)
            is_class = isinstance(kernel, type)
            other = kernel(**_taken_by(kernel, known)) if is_class else kernel
            arguments = [(given | tensors)[name] for name in self.positional if name in tensors]
            options = _taken_by(other.forward, given)
            return self._state(known).call_other(other, tensors, arguments, options)

        return run


def _prepared(prepare: Callable[..., Any], inputs: Tensors, known: Mapping[str, Any]) -> Tensors:
    """Calls the user's `prepare`, which takes inputs, options and sizes by name, or else all the
    inputs as one dict. It may change them in place, or return new ones as a dict or a tuple."""
    parameters, offered = inspect.signature(prepare).parameters, {**known, **inputs}
    named = _taken_by(prepare, offered)
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        named |= inputs
    mended = dict(inputs)
    returned = prepare(**named) if named else prepare(mended)
    if isinstance(returned, Mapping):
        mended |= {name: each for name, each in returned.items() if name not in known}
    elif returned is not None:
        tensors = returned if isinstance(returned, tuple | list) else [returned]
        taken = [name for name in named or inputs if name in inputs]
        if len(tensors) != len(taken):
            raise Invalid("prepare must return a dict of the inputs that it replaces, or None")
        mended |= zip(taken, tensors, strict=True)
    if unknown := [name for name in mended if name not in inputs]:
        raise Invalid(f"prepare returned {unknown[0]}; the inputs are {', '.join(inputs)}")
    return {name: torch.as_tensor(mended[name]).to(each.dtype) for name, each in inputs.items()}


class OwnFunction:
    """What `kernvet.op` returns. Calling it calls the function."""

    reference: Any = None  # kernvet._ops.reference_of keeps its result here for later checks

    def __init__(self, program: Function) -> None:
        self.program = program
        functools.update_wrapper(self, program.function, updated=())
        self.__name__ = getattr(program.function, "__name__", program.name)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.program.function(*arguments, **named)


def op(*misplaced: Any, **declared: Any) -> Callable[[Any], OwnFunction]:
    """Makes an op of a PyTorch function or an nn.Module, which is then its own reference.

    Each keyword names a parameter. A string or an `Input` is a tensor's shape, and a list holds an
    option's choices. `prepare=` is a function that mends drawn inputs, and `sizes=` limits the
    sizes to those that the function is meant for, as in {"E": range(2, 4097, 2)}.
    """
    if misplaced:
        raise TypeError("kernvet.op takes the inputs' shapes by name, as in @kernvet.op(x='T E')")
    return lambda function: OwnFunction(Function(function, dict(declared)))
