"""One recorded call of a program, with its results under the op's names."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from kernvet._own.load.program import Options, Program, Tensors
from kernvet._own.tape.fitness import Fitness
from kernvet._own.tape.recorder import Watcher
from kernvet._own.tape.recording import record
from kernvet._own.tape.steps import Output, Step, Tape
from kernvet._own.tape.wide import Refused


def results_by_name(returned: Any, inputs: Mapping[str, Any]) -> Tensors:
    if isinstance(returned, Mapping):
        named = {f"{name}_out" if name in inputs else name: each for name, each in returned.items()}
    else:
        items = returned if isinstance(returned, tuple | list) else [returned]
        named = {f"out{place or ''}": each for place, each in enumerate(items)}
    for name, each in named.items():
        if each is not None and not isinstance(each, torch.Tensor):
            raise Refused(f"its result {name} is of type {type(each).__name__}, expected a tensor")
        if each is not None and each.is_complex():
            raise Refused(f"its result {name} is complex; return torch.view_as_real of it")
    return {name: each for name, each in named.items() if each is not None}


def run(
    program: Program,
    inputs: Tensors,
    options: Options,
    written: Sequence[str] = (),
    leaves: Sequence[str] = (),
    upstream: Callable[[str, Output], torch.Tensor | None] = lambda *_: None,
    watch: Watcher | None = None,
) -> Tape:
    """`written` names the inputs that the function changes in place. Each becomes the output
    NAME_out, unless the function also returns it."""
    call = program.call_for(inputs, options)
    fitness = Fitness()

    def function(tensors: Tensors) -> Tensors:
        results = results_by_name(call(tensors), inputs)
        left = [n for n in written if all(tensors[n] is not each for each in results.values())]
        return {f"{name}_out": tensors[name].detach() for name in left} | results

    def watch_both(step: Step, arguments: list[Any], results: Sequence[Any]) -> None:
        fitness(step, arguments, results)
        if watch is not None:
            watch(step, arguments, results)

    tape = record(function, inputs, leaves, upstream, watch=watch_both)
    tape.unfit = fitness.objection_to(tape)
    return tape
