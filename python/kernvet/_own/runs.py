"""One recorded call of a program, with its results under the op's names."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from kernvet._arrays import dtype_name
from kernvet._own.load.program import Invalid, Options, Program, Tensors
from kernvet._own.tape.aten import is_continuous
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
    mode: contextlib.AbstractContextManager[Any] | None = None,
) -> Tape:
    """`written` names the inputs that the function changes in place. Each becomes the output
    NAME_out, unless the function also returns it. The function runs inside `mode`."""
    call = program.call_for(inputs, options)
    fitness = Fitness()

    def function(tensors: Tensors) -> Tensors:
        with mode or contextlib.nullcontext():
            results = results_by_name(call(tensors), inputs)
        left = [n for n in written if all(tensors[n] is not each for each in results.values())]
        return {f"{name}_out": tensors[name].detach() for name in left} | results

    def watch_both(step: Step, arguments: list[Any], results: Sequence[Any]) -> None:
        fitness(step, arguments, results)
        if watch is not None:
            watch(step, arguments, results)

    tape = record(function, inputs, leaves, upstream, watch=watch_both)
    tape.unfit, tape.divides_by_zero = fitness.objection_to(tape), fitness.divides_by_zero
    return tape


class Call(NamedTuple):
    """All that one case gives the reference."""

    program: Program
    written: Sequence[str]
    leaves: Sequence[str]  # the inputs that get a gradient if there are upstream ones
    inputs: Tensors
    options: Options
    upstreams: Tensors  # by their names, such as d_out

    def record(self, mode: contextlib.AbstractContextManager[Any] | None = None) -> Tape:
        def upstream(name: str, output: Output) -> torch.Tensor | None:
            found, wanted = self.upstreams.get("d_" + name), list(output.value.shape)
            if found is not None and list(found.shape) != wanted:
                raise Invalid(f"d_{name} has shape {list(found.shape)}, expected {wanted}")
            if found is not None and not is_continuous(found.dtype):
                raise Invalid(f"d_{name} is {dtype_name(found.dtype)}, expected a float type")
            return found

        return self.record_with(upstream if self.upstreams else None, mode)

    def record_with(
        self,
        upstream: Callable[[str, Output], torch.Tensor | None] | None,
        mode: contextlib.AbstractContextManager[Any] | None = None,
    ) -> Tape:
        """Takes the upstream gradients from a function, or records forward alone."""
        leaves = [n for n in self.leaves if upstream and is_continuous(self.inputs[n].dtype)]
        given = self.program, self.inputs, self.options, self.written
        return run(*given, leaves, upstream or (lambda *_: None), mode=mode)
