"""The dispatch mode that runs each ATen op on float64 values, and appends it to a tape.

Fused ops are first opened into plain ones, and an in-place op becomes its functional form and a
`copy_`. So each step of the tape does one thing, and can be given its own error bound.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, reduce
from typing import Any

import torch
from torch import Tensor
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode

from kernvet._own.tape import aten as ops
from kernvet._own.tape.aten import Kind, is_continuous, kind_of, name_of
from kernvet._own.tape.openings import opening_of
from kernvet._own.tape.steps import Override, Slot, Step, Tape, results_of
from kernvet._own.tape.wide import Refused, Wide

aten = torch.ops.aten
Watcher = Callable[
    [Step, list[Any], Sequence[Any]], None
]  # it sees each step's arguments and results


def _widest(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64


@cache
def _functional(op: Any) -> Any:
    """The op that returns what this one writes in place or into `out`."""
    packet = getattr(aten, name_of(op).removesuffix("_"), None)
    wanted = [(each.name, str(each.type)) for each in op._schema.arguments if not each.is_out]
    for name in packet.overloads() if packet is not None else ():
        schema = getattr(packet, name)._schema
        offered = [(each.name, str(each.type)) for each in schema.arguments]
        if not schema.is_mutable and offered[: len(wanted)] == wanted:
            return getattr(packet, name)
    return None


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, overrides: Mapping[int, Override], watch: Watcher | None) -> None:
        super().__init__()
        self.tape = Tape()
        self.overrides, self.watch = overrides, watch
        self.is_backward = False
        self.depth = self.decisions = 0
        self.written: set[int] = set()
        # The key is a tensor's id. The tensor is kept too, so that no other can get that id.
        self.constants: dict[int, tuple[Tensor, Wide]] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # PyTorch would import Dynamo in order to skip it, which takes seconds

    def wrap(self, exact: Tensor, dtype: torch.dtype, base: Wide | None = None) -> Wide:
        wide: Wide = Tensor._make_wrapper_subclass(
            Wide,
            exact.shape,
            strides=exact.stride(),
            storage_offset=exact.storage_offset(),
            dtype=dtype,
            device=exact.device,
        )
        storages = self.tape.storages
        wide.exact, wide.slot = exact, len(storages)
        storages.append(wide.slot if base is None else storages[base.slot])
        return wide

    def source(self, tensor: Tensor) -> Wide:
        """Puts an input or a constant on the tape. The mode must not be active during this call."""
        exact = tensor.detach().to(_widest(tensor.dtype), copy=True)
        wide = self.wrap(exact, tensor.dtype)
        self.tape.sources[wide.slot] = exact
        return wide

    def lifted(self, argument: Any) -> Any:
        """Turns an ordinary float tensor, such as a global of the function, into a constant."""
        if type(argument) in (list, tuple):
            return [self.lifted(each) for each in argument]
        if type(argument) is Wide or not isinstance(argument, Tensor):
            return argument
        if not is_continuous(argument.dtype):
            return argument
        if id(argument) not in self.constants:
            copy = self.record(aten.clone.default, [self.source(argument)], {})
            self.constants[id(argument)] = argument, copy
        return self.constants[id(argument)][1]

    def __torch_dispatch__(self, op: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in op.tags:
            raise Refused(
                f"it draws random numbers ({name_of(op)}), so no output is the right one; turn "
                "dropout off, or pass the random tensor as an input"
            )
        arguments = self.lifted(arguments)
        keywords = {name: self.lifted(each) for name, each in (keywords or {}).items()}
        if op._schema.is_mutable:
            return self.mutate(op, arguments, keywords)
        return self.evaluate(op, arguments, keywords)

    def evaluate(self, op: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        opening = opening_of(op)
        if opening is not None and _is_about_floats(op, arguments, keywords):
            self.depth += 1
            try:
                with self:
                    opened = opening(*arguments, **keywords)
            finally:
                self.depth -= 1
            if opened is not NotImplemented:
                return opened
        return self.record(op, arguments, keywords)

    def mutate(self, op: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Records an in-place op on floats as its functional form, followed by a `copy_`."""
        outs = [each.name for each in op._schema.arguments if each.is_out]
        targets = [keywords[name] for name in outs] or arguments[:1]
        if not any(type(each) is Wide for each in _flat([*arguments, *keywords.values()])):
            return op(*arguments, **keywords)
        if op is aten.copy_.default:
            values = arguments[1:2]
        elif (functional := _functional(op)) is not None:
            rest = {name: each for name, each in keywords.items() if name not in outs}
            if name_of(op) == "relu_":
                arguments = [self.record(aten.clone.default, arguments, {})]
            values = results_of(self.evaluate(functional, arguments, rest))
        elif opening_of(op) is not None:
            return self.evaluate(op, arguments, keywords)
        else:
            raise Refused(f"{name_of(op)} works in place; use a form that returns its result")
        for target, value in zip(targets, values, strict=True):
            if torch.Tag.inplace_view in op.tags or (outs and target.shape != value.shape):
                self.become(target, value)
            else:
                self.copy(target, value)
        return tuple(targets) if len(targets) > 1 else targets[0]

    def become(self, target: Any, value: Any) -> None:
        """Makes `target` an alias of `value`, for an op that changes its target's shape."""
        if type(target) is not Wide:
            target.resize_(value.shape).copy_(value)
            return
        target.exact, target.slot = value.exact, value.slot
        with no_dispatch():
            target.data = value

    def copy(self, target: Any, value: Any) -> None:
        if isinstance(value, Tensor) and value.dtype != target.dtype:
            value = self.record(aten._to_copy.default, [value], {"dtype": target.dtype})
        if type(target) is not Wide:
            target.copy_(value)
            return
        self.record(aten.copy_.default, [target, value], {})
        self.written.add(self.tape.storages[target.slot])
        target.before_relu = getattr(value, "before_relu", None)

    def record(self, op: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        wides = [each for each in _flat([*arguments, *keywords.values()]) if type(each) is Wide]
        name, kind = name_of(op), kind_of(op)
        dtype = keywords.get("dtype")
        if op is aten.view.dtype and wides:  # it wants the bits of its own type, not float64's
            op, kind, dtype = _bits_of(wides[0].dtype), Kind.DECISION, arguments[1]
        elif not wides:
            plain = op(*arguments, **keywords)
            first = next(iter(results_of(plain)), None)
            if not isinstance(first, Tensor) or not is_continuous(first.dtype):
                return plain.zero_() if name in ops.UNINITIALIZED else plain
            dtype = first.dtype
            op, arguments, keywords = _in_float64(op, arguments, keywords, first)
        if is_continuous(keywords.get("dtype") or torch.bool):
            keywords = {**keywords, "dtype": _widest(keywords["dtype"])}
        if keywords.get("device") is not None and wides:
            keywords = {**keywords, "device": wides[0].device}
        if name in ops.UNINITIALIZED:
            op = _zeroed(op)
        exact = [_unwrapped(each) for each in arguments]
        returned = op(*exact, **{key: _unwrapped(each) for key, each in keywords.items()})
        results = list(results_of(returned))
        continuous = [isinstance(each, Tensor) and is_continuous(each.dtype) for each in results]
        if not any(continuous) and name in ops.LIKE:
            return returned
        kind = _kind_in_this_call(op, name, kind, arguments, keywords, results, continuous)
        step = Step(
            op,
            name,
            kind,
            [_held(each) for each in arguments],
            {key: _held(each) for key, each in keywords.items()},
            [each.slot for each in wides],
            [],
            dtype or _promoted(wides),
            self.is_backward,
            self.depth > 0,
            name == "mul" and _is_outer(wides, results[0]),
        )
        is_overridden = kind in (Kind.CHOICE, Kind.DECISION) and self.decide(step, results)
        if self.watch is not None:
            self.watch(step, exact, results)
        for place, result in enumerate(results):
            if continuous[place]:
                is_view = bool(wides) and torch._C._is_alias_of(result, wides[0].exact)
                own = step.dtype.to_complex() if result.is_complex() else step.dtype.to_real()
                results[place] = self.wrap(result, own, wides[0] if is_view else None)
            step.results.append(results[place].slot if continuous[place] else None)
        self.tape.steps.append(step)
        if name in ("relu", "detach") and continuous[0]:
            results[0].before_relu = wides[0] if name == "relu" else wides[0].before_relu
        if is_overridden and len(results) == 2 and name in ops.CHOICES_ALONG:
            results[0] = self.values_at(wides[0], ops.argument(op, exact, keywords, "dim"), results)
        return type(returned)(results) if type(returned) in (tuple, list) else results[0]

    def decide(self, step: Step, results: list[Any]) -> bool:
        """Numbers a choice or a decision, and stores its result, or the override that was given
        for it. Returns whether there was one."""
        step.number, self.decisions = self.decisions, self.decisions + 1
        other, own = self.overrides.get(step.number), results[-1]
        applies = other is not None and other.name == step.name and other.where.shape == own.shape
        if other is not None and applies:
            mixed = torch.where(other.where, other.values, own.double())
            results[-1] = torch.empty_like(own).copy_(mixed)
        step.chosen = results[-1].clone()
        return applies

    def values_at(self, x: Wide, dim: int, results: list[Any]) -> Any:
        """Gathers the values that go with a choice's indices, once those have been overridden."""
        if x.ndim == 0:
            return results[0]
        places = results[1] if results[1].ndim == x.ndim else results[1].unsqueeze(dim)
        gathered = self.record(aten.gather.default, [x, dim, places], {})
        return self.record(aten.view.default, [gathered, list(results[1].shape)], {})


def _flat(arguments: list[Any]) -> Iterator[Any]:
    for each in arguments:
        if type(each) is list:
            yield from each
        else:
            yield each


def _is_about_floats(op: Any, arguments: list[Any], keywords: dict[str, Any]) -> bool:
    """An op on integers alone is exact, so it need not be opened."""
    given = list(_flat([*arguments, *keywords.values()]))
    tensors = [each for each in given if isinstance(each, Tensor)]
    return not tensors or any(
        type(each) in (Wide, float) or (isinstance(each, torch.dtype) and is_continuous(each))
        for each in given
    )


def _unwrapped(argument: Any) -> Any:
    if type(argument) is list:
        return [_unwrapped(each) for each in argument]
    return argument.exact if type(argument) is Wide else argument


def _held(argument: Any) -> Any:
    if type(argument) is list:
        return [_held(each) for each in argument]
    if type(argument) is Wide:
        return Slot(argument.slot)
    return argument.clone() if isinstance(argument, Tensor) else argument


def _is_outer(wides: list[Wide], result: Tensor) -> bool:
    """Whether each factor lacks an axis of the product, or is a view that was given one."""
    return result.ndim > 1 and all(
        each.ndim < result.ndim
        or (each.exact._is_view() and (1 in each.shape or 0 in each.stride()))
        for each in wides
    )


def _promoted(wides: list[Wide]) -> torch.dtype:
    """The result's type. As in PyTorch, a 0-d tensor does not widen a tensor that has axes."""
    deciding = [each for each in wides if each.ndim > 0] or wides
    return reduce(torch.promote_types, (each.dtype for each in deciding))


def _in_float64(op: Any, arguments: list[Any], keywords: dict[str, Any], plain: Tensor) -> Any:
    """Rewrites a call that makes floats without a float operand, such as arange or int / int, so
    that it computes in float64. `plain` is its ordinary result."""
    if op is aten.view.dtype:
        return aten.clone.default, [plain.double()], {}
    if any(each.name == "dtype" for each in op._schema.arguments):
        return op, arguments, {**keywords, "dtype": plain.dtype}
    if not any(isinstance(each, Tensor) for each in arguments):
        return aten.clone.default, [plain.double()], {}
    is_kept = name_of(op) in ("where", "masked_fill")
    widened = [
        each.double() if isinstance(each, Tensor) and not (is_kept and place == 0) else each
        for place, each in enumerate(arguments)
    ]
    return op, widened, keywords


@cache
def _bits_of(dtype: torch.dtype) -> Callable[..., Tensor]:
    return lambda x, as_type: x.to(dtype).view(as_type)


@cache
def _zeroed(op: Any) -> Callable[..., Tensor]:
    return lambda *arguments, **keywords: op(*arguments, **keywords).zero_()


def _kind_in_this_call(
    op: Any,
    name: str,
    kind: Kind,
    arguments: list[Any],
    keywords: dict[str, Any],
    results: list[Any],
    continuous: list[bool],
) -> Kind:
    if kind is Kind.CAST and not continuous[0]:
        return Kind.DECISION
    if name == "index_put" and not ops.argument(op, arguments, keywords, "accumulate"):
        return Kind.EXACT
    if name in ("mul", "div") and type(arguments[1]) in (int, float) and arguments[1] == 1:
        return Kind.EXACT
    is_complex = any(isinstance(x, Tensor) and x.is_complex() for x in (*arguments, *results))
    return Kind.UNKNOWN if is_complex and kind in (Kind.SUM, Kind.DECISION) else kind
