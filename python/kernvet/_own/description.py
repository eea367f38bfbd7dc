"""Learns what a check needs to know of a program, by running it on small inputs."""

import contextlib
import functools
from typing import Any

import torch

from kernvet._arrays import LIBRARY_NAMES
from kernvet._own.allowance.rearranged import has_cumulative_op, has_products
from kernvet._own.expenses import Expenses
from kernvet._own.load.program import Invalid, Options, Program, Tensors
from kernvet._own.load.values import Values
from kernvet._own.probe import first_probe, ones_upstream
from kernvet._own.rows import Rows, rows_along
from kernvet._own.runs import Call, run
from kernvet._own.suitable_edges import SuitableEdges
from kernvet._own.tape.aten import is_continuous
from kernvet._own.tape.steps import Tape
from kernvet._own.tape.wide import Refused

_PLAIN_FAMILIES = "normal|normal|offset|small|positive"
_LEAST_SAMPLED_ROWS = 16


def _gradients(
    program: Program, inputs: Tensors, options: Options, written: list[str]
) -> tuple[list[str], list[str]]:
    """Returns the inputs that get a gradient, and the outputs that are differentiable."""

    def found_for(leaves: list[str]) -> tuple[list[str], list[str]]:
        tape = run(program, inputs, options, written, leaves, ones_upstream)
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
        self.probe = probe = first_probe(program, self.dtype)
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
        self._check_names()
        self.expenses = Expenses(probe, self.written, self.leaves)
        self.edges = SuitableEdges(probe)
        self.rows_along = functools.lru_cache(64)(self._rows_along)

    def call(self, inputs: Tensors, options: Options, upstreams: Tensors) -> Call:
        return Call(self.program, self.written, self.leaves, inputs, options, upstreams)

    def checked(self, tape: Tape) -> Tape:
        for name, output in tape.outputs.items():
            if not output.is_gradient and name not in self.outputs:
                raise Refused(f"it returns {name} only sometimes; return the same outputs always")
        return tape

    def _rows_along(self, size: str, options: tuple[tuple[str, Any], ...]) -> Rows | None:
        """Returns None unless the rows along this size are independent under these options."""
        # Each chunk of rows would run the whole of a loop along another size again.
        loops = [cost.powers for cost in self.expenses.forward if cost.is_loop]
        if size in self.program.domain or any(size not in each for each in loops):
            return None

        def call_with(length: int) -> Call:
            own = dict(options)
            return self.call(self.probe.draw({size: length}, own), own, {})

        try:
            return rows_along(call_with, Values(1, "normal", self.dtype))
        except Exception:  # a function need not take a part of its inputs
            return None

    def rows_of(self, call: Call) -> Rows | None:
        """The most independent rows that a case has, if they are enough to be sampled."""
        found = [self.rows_along(size, tuple(call.options.items())) for size in self.program.sizes]
        rows = max(filter(None, found), key=lambda each: each.count(call), default=None)
        return rows if rows and rows.count(call) >= _LEAST_SAMPLED_ROWS else None

    def _find_gradients(self) -> tuple[list[str], list[str]]:
        program, probe = self.program, self.probe
        leaves: set[str] = set()
        outputs: set[str] = set()
        for change in ({}, *program.variants()) if program.has_gradients else ():
            options = probe.options | change
            try:
                inputs = probe.draw({}, options)
                found = _gradients(program, inputs, options, self.written)
            except Exception:  # the check will meet this error too, and report it with its case
                continue
            leaves.update(found[0])
            outputs.update(found[1] if found[0] else ())
        return [n for n in self.inputs if n in leaves], [n for n in self.outputs if n in outputs]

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

    def _fields(self) -> list[dict[str, Any]]:
        fields: list[dict[str, Any]] = [
            {"name": "values_in", "kind": "word", "default": "", "words": ["", *self.edges.inputs]},
            {"name": "values_at", "kind": "integer", "default": 0, "least": 0},
            {"name": "sparse_upstream", "kind": "flag", "default": False, "sampling": True},
        ]
        if self.program.has_weights:
            fields.append({"name": "varied_weights", "kind": "flag", "default": False})
        return [each | {"implicit": True} for each in fields]

    def _presets(self) -> list[str]:
        """Those that a failing kernel may be told to declare."""
        tape, presets = self.probe.tape, ["default", "eager", "tanh_sigmoid"]
        if has_products(tape):
            return [*presets, "rearranged", "tf32", "tf32+rearranged", "truncating_sums"]
        is_scan = has_cumulative_op(tape) or any(cost.is_loop for cost in self.expenses.forward)
        return [*presets, "rearranged"] if is_scan else presets

    def as_json(self) -> dict[str, Any]:
        program, tensors = self.program, self._tensors()
        options = tuple(self.probe.options.items())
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
            "fields": self._fields(),
            "sizes": program.sizes,
            "families": list(dict.fromkeys(["normal", *program.families, *self.edges.families])),
            "domain": program.domain,
            "usual": program.usual,
            "dtypes": program.dtypes,
            "dense": program.is_dense,
            "plain": f"values={families}" + (" backward=true" if self.leaves else ""),
            "how_to_shrink": program.how_to_shrink(),
            "independent_sizes": [n for n in program.sizes if self.rows_along(n, options)],
            "presets": self._presets(),
            "for_long_sums": "values=late_peak" * ("late_peak" in self.edges.families),
            "for_variances": self.edges.for_variances,
            "edges": self.edges.recipes,
            **self.expenses.as_json(),
        }
