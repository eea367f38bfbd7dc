"""One run of a function in float64, as a list of plain steps that can be run again."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kernvet._own.tape.aten import Kind


class Slot(int):
    """The number of a float tensor on the tape. It stands for that tensor in a step's arguments."""


@dataclass(slots=True, eq=False)
class Step:
    op: Any
    name: str
    kind: Kind
    arguments: list[Any]  # integer, boolean and FP8 tensors are held by value
    keywords: dict[str, Any]
    reads: list[int]  # the slots among its arguments
    results: list[int | None]  # their slots; an integer, boolean or FP8 result has None
    dtype: torch.dtype  # the type that its result would have in an ordinary run of the function
    is_backward: bool
    is_fused: bool  # it is part of an op that was opened
    is_outer: bool = False  # it multiplies a column by a row, or may do so at other sizes
    chosen: Tensor | None = None  # the result of a choice or a decision
    number: int = -1  # its place among the tape's choices and decisions, in order
    last_uses: list[int] = field(default_factory=list)  # the slots that no later step needs

    def filled(self, values: dict[int, Tensor]) -> tuple[list[Any], dict[str, Any]]:
        keywords = self.keywords
        if keywords:
            keywords = {name: _filled(each, values) for name, each in keywords.items()}
        return [_filled(each, values) for each in self.arguments], keywords


def _filled(argument: Any, values: dict[int, Tensor]) -> Any:
    if type(argument) is Slot:
        return values[argument]
    return [_filled(each, values) for each in argument] if type(argument) is list else argument


def results_of(returned: Any) -> Any:
    return returned if isinstance(returned, tuple | list) else (returned,)


class Output(NamedTuple):
    slot: int | None  # None for an integer, boolean or FP8 output
    dtype: torch.dtype
    value: Tensor  # dense, in float64
    is_gradient: bool


class Override(NamedTuple):
    """Forces the result of a choice or a decision to `values`, in the elements `where` is true."""

    name: str
    where: Tensor
    values: Tensor


@dataclass(eq=False)
class Tape:
    sources: dict[int, Tensor] = field(default_factory=dict)  # inputs and constants; never changed
    inputs: dict[str, int] = field(default_factory=dict)  # the slot of each float input
    steps: list[Step] = field(default_factory=list)
    forward_steps: int = 0
    storages: list[int] = field(
        default_factory=list
    )  # for each slot, the slot that owns its memory
    outputs: dict[str, Output] = field(default_factory=dict)
    differentiable: list[str] = field(default_factory=list)  # the outputs that require a gradient
    overwritten: list[str] = field(default_factory=list)  # the inputs that were changed in place
    divides_by_zero: bool = False  # in backward, where PyTorch then puts a gradient of its choice
    unfit: str = ""  # why no kernel should be judged on these inputs
    # Records the same call again, with overrides that are keyed by `Step.number`.
    again: Callable[[dict[int, Override]], "Tape"] | None = None

    def output_slots(self, of_backward: bool) -> Iterator[tuple[str, int]]:
        for name, output in self.outputs.items():
            if output.slot is not None and output.is_gradient == of_backward:
                yield name, output.slot

    def mark_last_uses(self) -> None:
        """Marks where a rerun can free each tensor. Outputs are never freed."""
        seen = {slot for phase in (False, True) for _, slot in self.output_slots(phase)}
        for step in reversed(self.steps):
            own = {slot for slot in (*step.reads, *step.results) if slot is not None}
            step.last_uses = list(own - seen)
            seen |= own

    def size_in_bytes(self) -> int:
        held = [*self.sources.values(), *(output.value for output in self.outputs.values())]
        return 2 * sum(tensor.nbytes for tensor in held) + 1000 * len(self.steps)
