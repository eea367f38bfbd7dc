"""Finds a program's outputs, gradients and costs by running it on small inputs."""

import contextlib
from typing import Any, NamedTuple

import torch

from kernvet import _core
from kernvet._arrays import LIBRARY_NAMES
from kernvet._own.load.costs import Tally, costs_of, work_at
from kernvet._own.load.program import Invalid, Options, Program, Sizes, Tensors
from kernvet._own.load.tracebacks import account_of
from kernvet._own.load.values import Values
from kernvet._own.recipes import Planner
from kernvet._own.runs import run
from kernvet._own.tape.aten import is_continuous
from kernvet._own.tape.steps import Output, Tape
from kernvet._own.tape.wide import Refused

_PROBED_FAMILIES = ("normal", "uniform", "positive")
_PLAIN_FAMILIES = "normal|normal|offset|small|positive"


class _Probe(NamedTuple):
    sizes: Sizes
    options: Options
    family: str
    inputs: Tensors
    tape: Tape


def case_text(sizes: Sizes, options: Options) -> str:
    return " ".join(f"{n}={each}" for n, each in (sizes | options).items() if each is not None)


def reference_error(program: Program, error: BaseException, case: str) -> Invalid:
    advice = "" if isinstance(error, Refused) or not case else program.advice
    return Invalid(
        f"the reference {program.name} failed, not the kernel"
        f"{', on ' + case if case else ''}: {account_of(error)}\n{advice}".rstrip()
    )


def _draw(program: Program, sizes: Sizes, options: Options, family: str, dtype: Any) -> Tensors:
    return program.draw(sizes, options, Values(1, family, dtype))


def _first_probe(program: Program, dtype: torch.dtype) -> _Probe:
    """Finds a small case on which the reference runs, and prefers one where it stays finite."""
    errors: list[Invalid] = []
    unfit = []
    for sizes, options in program.probes():
        for family in dict.fromkeys([program.families[0], *_PROBED_FAMILIES]):
            try:
                inputs = _draw(program, sizes, options, family, dtype)
                probe = _Probe(sizes, options, family, inputs, run(program, inputs, options))
            except (Invalid, _core.Unsupported) as error:
                if not errors:
                    raise
                errors.append(reference_error(program, error, ""))
            except (Exception, SystemExit) as error:
                errors.append(reference_error(program, error, case_text(sizes, options)))
                if isinstance(error, Refused):
                    raise errors[-1] from error
            else:
                if not probe.tape.unfit:
                    return probe
                unfit.append(probe)
        if unfit:
            return unfit[0]
    raise errors[0]


def _ones(_: str, output: Output) -> torch.Tensor:
    return torch.ones_like(output.value, dtype=output.dtype)


def _gradients(
    program: Program, inputs: Tensors, options: Options, written: list[str]
) -> tuple[list[str], list[str]]:
    """Returns the inputs that get a gradient, and the outputs that are differentiable."""

    def found_for(leaves: list[str]) -> tuple[list[str], list[str]]:
        tape = run(program, inputs, options, written, leaves, _ones)
        return [name for name in leaves if "d_" + name in tape.outputs], tape.differentiable

    floats = [n for n, each in inputs.items() if is_continuous(each.dtype)]
    floats = [name for name in floats if not program.is_constant(name)]
    with contextlib.suppress(Exception):
        return found_for(floats)
    # PyTorch refuses to differentiate by some arguments, such as a loss's class weights.
    leaves = []
    for name in floats:
        with contextlib.suppress(Exception):
            leaves += found_for([name])[0]
    return found_for(leaves)


class Description:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.dtype = getattr(torch, LIBRARY_NAMES[program.domain.get("dtype", ["f32"])[0]])
        self.probe = probe = _first_probe(program, self.dtype)
        self.inputs = list(probe.inputs)
        self.overwritten = probe.tape.overwritten
        self.written = self.overwritten if program.judges_writes else []
        self.returned = list(probe.tape.outputs)
        tape = (
            run(program, probe.inputs, probe.options, self.written) if self.written else probe.tape
        )
        self.outputs = {name: tape.outputs[name].dtype for name in (*self.returned, *tape.outputs)}
        if not self.outputs:
            raise Invalid(f"the reference {program.name} returns no tensor, and changes none")
        self.leaves, self.differentiable = self._find_gradients()
        self.costs = program.known_costs() or costs_of(program, probe.sizes, self._tally_at)
        self._check_names()

    def _find_gradients(self) -> tuple[list[str], list[str]]:
        program, probe = self.program, self.probe
        leaves: set[str] = set()
        outputs: set[str] = set()
        for change in ({}, *program.variants()) if program.has_gradients else ():
            options = probe.options | change
            try:
                inputs = _draw(program, probe.sizes, options, probe.family, self.dtype)
                found = _gradients(program, inputs, options, self.written)
            except Exception:  # the check will meet this error too, and report it with its case
                continue
            leaves.update(found[0])
            outputs.update(found[1] if found[0] else ())
        return [n for n in self.inputs if n in leaves], [n for n in self.outputs if n in outputs]

    def _tally_at(self, sizes: Sizes) -> Tally:
        tally, options = Tally(), dict(self.probe.options)
        inputs = _draw(self.program, sizes, options, self.probe.family, self.dtype)
        tally.add_inputs(inputs)
        run(self.program, inputs, options, watch=tally)
        return tally

    def _tensors(self) -> list[dict[str, Any]]:
        given = self.probe.inputs
        typed = [name for name, each in given.items() if each.dtype == self.dtype]
        operand = (typed or self.inputs)[0]
        return [
            *(
                {"name": name, "role": "input", "operand": name == operand}
                | {"integers": not each.is_floating_point()}
                for name, each in given.items()
            ),
            *({"name": "d_" + n, "role": "upstream", "of": n} for n in self.differentiable),
            *(
                {"name": name, "role": "output", "integers": not dtype.is_floating_point}
                for name, dtype in self.outputs.items()
            ),
            *({"name": "d_" + name, "role": "gradient", "of": name} for name in self.leaves),
        ]

    def _check_names(self) -> None:
        names = [each["name"] for each in (*self._tensors(), *self.program.options)]
        for name in names:
            if not isinstance(name, str) or not name.isidentifier():
                raise Invalid(f"{self.program.name} has an output {name!r}; name it as a variable")
            if names.count(name) > 1:
                raise Invalid(
                    f"{self.program.name} has two things named {name}; `out` is its result, and "
                    "d_NAME the gradient of NAME, so rename the other"
                )

    def _examples(self, planner: Planner) -> dict[str, Any]:
        program, probe = self.program, self.probe

        def fields(wanted: int, family: str) -> str:
            while wanted > 1 and planner.work(dict.fromkeys(program.sizes, str(wanted))) > 3e8:
                wanted //= 2
            # Ragged examples give each size another value, so that swapped axes show.
            step = wanted % 2 * 2 if wanted > 1 else 0
            sizes = {n: program.nearest(n, wanted + i * step) for i, n in enumerate(program.sizes)}
            backward = {"backward": "true"} if self.has_backward() else {}
            return case_text(sizes, {"values": family} | backward)

        examples = {"plain": (16, probe.family), "ragged": (37, probe.family)}
        examples |= {"single": (1, probe.family), "positive": (19, "positive")}
        return {
            "fixtures": [{"name": n, "fields": fields(*each)} for n, each in examples.items()],
            "workload": fields(256, probe.family),
        }

    def has_backward(self) -> bool:
        """Whether a default check draws cases with gradients."""
        return bool(self.leaves) and self.program.usual.get("backward") != ["false"]

    def as_json(self) -> dict[str, Any]:
        program, tensors = self.program, self._tensors()
        planner = Planner(program, lambda sizes: work_at(self.costs, sizes, self.has_backward()))
        families = _PLAIN_FAMILIES.replace("normal", self.probe.family)
        return {
            "name": program.name,
            "address": program.address,
            "outline": {
                "inputs": [t["name"] for t in tensors if t["role"] in ("input", "upstream")],
                "outputs": [t["name"] for t in tensors if t["role"] in ("output", "gradient")],
            },
            "tensors": tensors,
            "returned": self.returned,
            "overwritten": self.overwritten,
            "options": program.options,
            "fields": [],
            "sizes": program.sizes,
            "families": list(dict.fromkeys(["normal", *program.families])),
            "domain": program.domain,
            "usual": program.usual,
            "dtypes": program.dtypes,
            "dense": program.is_dense,
            "plain": f"values={families}" + (" backward=true" if self.leaves else ""),
            "how_to_shrink": program.how_to_shrink(),
            "least_seconds": planner.least / 1e9,
            "costs": [cost._asdict() for cost in self.costs],
            **planner.description(),
            **self._examples(planner),
        }
