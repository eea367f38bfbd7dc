"""Learns what a check needs to know of a program, by running it on small inputs."""

import contextlib
import functools
from typing import Any, NamedTuple

import torch

from kernvet import _core
from kernvet._arrays import LIBRARY_NAMES, to_json
from kernvet._own.allowance.rearranged import has_products
from kernvet._own.load import edges
from kernvet._own.load.costs import OF_INPUT, OF_OUTPUT, Tally, costs_of, work_at
from kernvet._own.load.program import Cost, Invalid, Options, Program, Sizes, Tensors, Unfit
from kernvet._own.load.tracebacks import account_of
from kernvet._own.load.values import Values
from kernvet._own.rows import Rows, rows_between
from kernvet._own.runs import Call, run
from kernvet._own.tape.aten import CONVOLUTIONS, MATRIX_PRODUCTS, is_continuous
from kernvet._own.tape.steps import Output, Step, Tape
from kernvet._own.tape.wide import Refused
from kernvet._own.thresholds import thresholds_of

_PROBED_FAMILIES = ("normal", "uniform", "positive")
_PLAIN_FAMILIES = "normal|normal|offset|small|positive"
_MOST_THRESHOLDS = 6
_LEAST_SAMPLED = 2**17  # elements of the inputs, or of a row's inputs times the rows
_ONE_WORKLOAD, _ALL_WORKLOADS = 5e9, 4e10  # nanoseconds


class _Probe(NamedTuple):
    sizes: Sizes
    options: Options
    family: str
    inputs: Tensors
    tape: Tape


def case_text(sizes: Sizes, options: Options) -> str:
    return " ".join(f"{n}={each}" for n, each in (sizes | options).items() if each is not None)


def _recipe(sizes: Sizes, options: Options) -> str:
    return " ".join(f"{name}={to_json(each)}" for name, each in (sizes | options).items())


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
        self._check_names()
        self.forward_costs, self.costs_with_backward = self._find_costs()
        self.rows_along = functools.lru_cache(64)(self._rows_along)
        values = Values(1, probe.family, self.dtype)
        program.draw(probe.sizes, dict(probe.options), values)
        # The inputs that can get edge values, under their names in a descriptor.
        self.edge_inputs = {n.replace(" ", "_"): n for n in (*values.free, *values.ranged)}
        self.edges = self._find_edges(values)
        self.edge_families = list(dict.fromkeys(family for family, _ in self.edges))

    def call(self, inputs: Tensors, options: Options, upstreams: Tensors) -> Call:
        return Call(self.program, self.written, self.leaves, inputs, options, upstreams)

    def checked(self, tape: Tape) -> Tape:
        for name, output in tape.outputs.items():
            if not output.is_gradient and name not in self.outputs:
                raise Refused(f"it returns {name} only sometimes; return the same outputs always")
        return tape

    def _takes_infinity(self, name: str) -> bool:
        """Whether some -inf in this input leaves the outputs finite, and enters no matrix product.
        In a function with an exp, such as log_softmax, the outputs may be -inf too."""

        def refuse_in_product(step: Step, arguments: list[Any], _: Any) -> None:
            is_product = step.name in MATRIX_PRODUCTS or step.name in CONVOLUTIONS
            if is_product and not all(each.isfinite().all() for each in arguments[:2]):
                raise Unfit

        for attempt in range(1, 5):
            values = Values(attempt, "masked", self.dtype, only=name, attempt=attempt)
            with contextlib.suppress(Exception):  # a function may refuse such inputs
                options = dict(self.probe.options)
                inputs = self.program.draw(self.probe.sizes, options, values)
                tape = run(self.program, inputs, options, watch=refuse_in_product)
                outputs = [each.value for each in tape.outputs.values()]
                if not any(step.name == "exp" for step in tape.steps):
                    return not tape.unfit and all(each.isfinite().all() for each in outputs)
                if not tape.unfit and not any(each.isposinf().any() for each in outputs):
                    return True
        return False

    def _find_edges(self, drawn: Values) -> list[tuple[str, str]]:
        """Each family of edge values that suits the function, with each word that aims it."""
        program, probe = self.program, self.probe
        is_signed = probe.family in ("normal", "task")
        found = []
        for word, name in self.edge_inputs.items():
            families = edges.OF_RANGES if name in drawn.ranged else edges.OF_FREE_INPUTS * is_signed
            found += [
                (family, f"values_in={word}")
                for family in families
                if family != "masked" or self._takes_infinity(name)
            ]
        count = 0
        for change in ({}, *program.variants()):
            with contextlib.suppress(Exception):  # the check will report that, with its case
                options = probe.options | change
                inputs = _draw(program, probe.sizes, options, probe.family, self.dtype)
                count = max(count, len(thresholds_of(program, inputs, options)))
        return [
            *(("threshold", f"values_at={i}") for i in range(min(count, _MOST_THRESHOLDS))),
            *found,
        ]

    def _rows_along(self, size: str, given: tuple[tuple[str, Any], ...]) -> Rows | None:
        """Returns None unless the rows along this size are independent under these options."""
        program, probe, options = self.program, self.probe, dict(given)
        values, lengths = Values(2, probe.family, self.dtype), (5, 7)
        # Each chunk of rows would run the whole of a loop along another size again.
        loops = [cost.powers for cost in self.forward_costs if cost.is_loop]
        if size in program.domain or any(size not in each for each in loops):
            return None
        try:
            shorter, inputs = (
                program.draw(probe.sizes | {size: each}, options, values) for each in lengths
            )
            call = self.call(inputs, options, {})

            def upstream(name: str, output: Output) -> torch.Tensor:
                drawn = values.upstream(name, output.value.shape, output.dtype)
                return call.upstreams.setdefault("d_" + name, drawn)

            tape = call.record_with(upstream)
            return None if tape.unfit else rows_between(shorter, call, tape, lengths)
        except Exception:  # a function need not take a part of its inputs
            return None

    def rows_of(self, call: Call) -> Rows | None:
        """The most independent rows that a case has, if it is large enough to be sampled."""
        sizes = [each.numel() for each in call.inputs.values()]
        if max(sum(sizes), max(sizes) ** 2 // 16) < _LEAST_SAMPLED:
            return None
        options = tuple(call.options.items())
        found = [self.rows_along(size, options) for size in self.program.sizes]
        rows = max(filter(None, found), key=lambda each: each.count(call), default=None)
        return rows if rows and rows.count(call) >= 16 else None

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

    def _find_costs(self) -> tuple[list[Cost], list[Cost]]:
        program, probe = self.program, self.probe
        if known := program.known_costs():
            return known, [
                Cost(3 * each.nanoseconds, 3 * each.bytes, each.powers) for each in known
            ]

        def tally_at(leaves: list[str], sizes: Sizes) -> Tally:
            tally, options = Tally(), dict(probe.options)
            inputs = _draw(program, sizes, options, probe.family, self.dtype)
            tape = run(
                program,
                inputs,
                options,
                self.written,
                leaves,
                _ones if leaves else lambda *_: None,
                tally,
            )
            for name, each in inputs.items():
                tally.add(name, each.numel(), OF_INPUT)
            for name, output in tape.outputs.items():
                tally.add(name, output.value.numel(), OF_OUTPUT)
            return tally

        forward = costs_of(program, probe.sizes, functools.partial(tally_at, []))
        if not self.leaves:
            return forward, forward
        return forward, costs_of(program, probe.sizes, functools.partial(tally_at, self.leaves))

    def _work_at(self, sizes: Sizes) -> float:
        return work_at(
            self.costs_with_backward if self.has_backward() else self.forward_costs, sizes
        )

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

    def _examples(self) -> dict[str, Any]:
        program, probe = self.program, self.probe

        def fields(wanted: int, family: str) -> str:
            while (
                wanted > 1
                and self._work_at({n: program.nearest(n, wanted) for n in program.sizes}) > 3e8
            ):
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

    def _quick_workloads(self, least: float) -> list[str]:
        """A definition's workloads. A slow one has its sizes halved until it is quick. They are
        halved together, since one may have to stay above another, as keys do above queries."""
        recipes, shrunk = [], 0
        for given, options in self.program.workloads:
            sizes, most = (
                dict(given),
                min(_ONE_WORKLOAD, _ALL_WORKLOADS / len(self.program.workloads)),
            )
            while max(sizes.values(), default=1) > 2 and self._work_at(sizes) > most + least:
                sizes = {
                    name: (size + 1) // 2 if size > 2 else size for name, size in sizes.items()
                }
            shrunk += sizes != given
            recipes.append(_recipe(sizes, options))
        if shrunk:
            self.program.notes.append(
                f"{shrunk} of the {len(recipes)} workloads are slow on a CPU, so a default check "
                "shrinks their axes; --large runs them whole if memory allows"
            )
        return recipes

    def _fields(self) -> list[dict[str, Any]]:
        fields = [
            {"name": "values_in", "kind": "word", "default": "", "words": ["", *self.edge_inputs]},
            {"name": "values_at", "kind": "integer", "default": 0, "least": 0},
        ]
        if self.program.has_weights:
            fields.append({"name": "varied_weights", "kind": "flag", "default": False})
        return [each | {"implicit": True} for each in fields]

    def _presets(self) -> list[str]:
        """Those that a failing kernel may be told to declare."""
        tape, presets = self.probe.tape, ["default", "eager", "tanh_sigmoid"]
        if has_products(tape):
            return [*presets, "rearranged", "tf32", "tf32+rearranged", "truncating_sums"]
        is_scan = any(cost.is_loop for cost in self.forward_costs) or any(
            step.name.startswith("cum") for step in tape.steps
        )
        return [*presets, "rearranged"] if is_scan else presets

    def as_json(self) -> dict[str, Any]:
        program, tensors = self.program, self._tensors()
        least = self._work_at({name: program.nearest(name, 1) for name in program.sizes})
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
            "families": list(dict.fromkeys(["normal", *program.families, *self.edge_families])),
            "domain": program.domain,
            "usual": program.usual,
            "dtypes": program.dtypes,
            "dense": program.is_dense,
            "plain": f"values={families}" + (" backward=true" if self.leaves else ""),
            "how_to_shrink": program.how_to_shrink(),
            "least_seconds": least / 1e9,
            "forward_costs": [cost._asdict() for cost in self.forward_costs],
            "costs_with_backward": [cost._asdict() for cost in self.costs_with_backward],
            "independent_sizes": [n for n in program.sizes if self.rows_along(n, options)],
            "presets": self._presets(),
            "edges": [f"values={family} {word}" for family, word in self.edges],
            "workloads": self._quick_workloads(least),
            "whole_workloads": [_recipe(*each) for each in program.workloads],
            **self._examples(),
        }
