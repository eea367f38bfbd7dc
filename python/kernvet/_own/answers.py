"""Answers the questions that properties/op/own_op.cpp asks about an op.

A question names a method of `Reference`: _describe the op, _generate a case's inputs, _plan its
outputs' shapes and types, _expect their exact values with variance and drift, or list _mistakes.
"""

import functools
import hashlib
import json
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch

from kernvet import _core
from kernvet._arrays import TORCH_STATE, Bits, all_to_bits, as_torch, dtype_name
from kernvet._own import mistakes
from kernvet._own.allowance.expectation import Estimator, Expected
from kernvet._own.allowance.precision import Precision
from kernvet._own.description import Description
from kernvet._own.drawing import drawn
from kernvet._own.hollow import hollow_case
from kernvet._own.kernels import schema_in
from kernvet._own.load.program import Invalid, Options, Program, Tensors, Unfit
from kernvet._own.probe import reference_error
from kernvet._own.rows import Sample
from kernvet._own.runs import Call
from kernvet._own.tape.aten import is_continuous, is_narrow
from kernvet._own.tape.steps import Tape

Answer = tuple[dict[str, Any], Tensors]

_F32_ROUNDOFF = 2.0**-24


def _key_of(tensors: Tensors, options: Options) -> str:
    digest = hashlib.sha1(json.dumps(options, sort_keys=True).encode(), usedforsecurity=False)
    for name, each in sorted(tensors.items()):
        digest.update(f"{name} {each.dtype} {each.shape}".encode())
        digest.update(each.flatten().view(torch.uint8).numpy() if each.numel() else b"")
    return digest.hexdigest()


def _operands_of(inputs: Tensors, tape: Tape, got: Tensors) -> torch.dtype:
    """The type that the kernel is taken to work in: the least precise of its float inputs."""
    stored = {each.dtype for each in got.values() if is_continuous(each.dtype)}
    if stored == {torch.float64} and all(tape.outputs[n].dtype != torch.float64 for n in got):
        return torch.float64  # the outputs are a fixture's exact answers, or the reference's own
    floats = [each.dtype for each in inputs.values() if each.is_floating_point()]
    return max(floats, key=lambda each: torch.finfo(each).eps, default=torch.float32)


def _moves_with_options(call: Call) -> Tensors:
    """How far each output moves if the real options are rounded to f32, as a kernel's parameters
    are. Python computes 1 - beta before any step, so no step's bound covers that."""
    moves: Tensors = {}
    for name, value in call.options.items():
        if type(value) is not float or float(torch.tensor(value, dtype=torch.float32)) == value:
            continue
        # The value itself is left out, since the function may treat just that one in another way.
        nearby = [call.options | {name: value * (1 - i * _F32_ROUNDOFF)} for i in (1, 2)]
        try:
            near, far = (call._replace(options=each).record() for each in nearby)
        except (LookupError, ValueError, AssertionError):  # it takes only the listed values
            continue
        for output, each in near.outputs.items():
            if is_continuous(each.dtype) and far.outputs[output].value.shape == each.value.shape:
                move = (far.outputs[output].value - each.value).abs_().nan_to_num_(0, 0, 0)
                moves[output] = move.add_(moves.get(output, 0))
    return moves


Kept = TypeVar("Kept")


class _Latest(OrderedDict[str, Kept]):
    """A cache of the latest few values. The questions about a case need the same tape and the same
    estimate, and other cases' questions come between them."""

    def __init__(self, bytes_of: Callable[[Kept], int]) -> None:
        super().__init__()
        self.bytes_of = bytes_of

    def of(self, key: str, make: Callable[[], Kept]) -> Kept:
        if key not in self:
            self[key] = make()
        self.move_to_end(key)
        while len(self) > 1 and (len(self) > 12 or sum(map(self.bytes_of, self.values())) > 2**27):
            self.popitem(last=False)
        return self[key]


class Reference:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.tapes = _Latest[Tape](Tape.size_in_bytes)
        self.samples = _Latest[Sample | None](lambda each: each.tape.size_in_bytes() if each else 0)
        self.estimates = _Latest[Answer](lambda each: sum(x.nbytes for x in each[1].values()))

    @functools.cached_property
    def about(self) -> Description:
        with TORCH_STATE:
            return Description(self.program)

    @functools.cached_property
    def description(self) -> dict[str, Any]:
        return self.about.as_json()

    def for_core(self) -> _core.OwnOp:
        return _core.OwnOp(json.dumps(self.description), self.answer)

    def named(self, outputs: Any) -> dict[str, Any]:
        """Names a kernel's outputs, which come as a tensor, a tuple or a dict."""
        schema = schema_in(self.description)
        if isinstance(outputs, Mapping):
            return schema.named(outputs)
        items = outputs if isinstance(outputs, tuple | list) else [outputs]
        names = schema.returned or schema.outputs
        if len(items) > len(names):
            raise ValueError(f"there are {len(items)} outputs, expected {', '.join(names)}")
        return dict(zip(names, items, strict=False))

    def completed(self, given: Mapping[str, Any], options: Options) -> tuple[Tensors, Options]:
        """Moves any options in `given` to `options`, and adds a module's missing parameters."""
        names = self.program.defaults()
        tensors = {name: each for name, each in given.items() if name not in names}
        moved = {name: each for name, each in given.items() if name in names}
        return self.program.stored_inputs() | tensors, moved | options

    def answer(self, text: str, bits: Mapping[str, Bits]) -> tuple[str, dict[str, Bits]]:
        question, tensors = json.loads(text), {}
        given = {name: as_torch(each).contiguous() for name, each in bits.items()}
        try:
            with TORCH_STATE, torch.inference_mode(False):
                reply, tensors = getattr(self, "_" + question["ask"])(question, given)
        except Invalid as error:
            reply = {"invalid": str(error)}
        except Unfit as error:
            reply = {"unfit": str(error)}
        except _core.Unsupported as error:
            reply = {"unsupported": str(error) or "the reference raised kernvet.Unsupported"}
        except (Exception, SystemExit) as error:
            reply = {"invalid": str(reference_error(self.program, error, question.get("case", "")))}
        return json.dumps(reply), all_to_bits(tensors)

    def _describe(self, *_: Any) -> Answer:
        return self.description | {"address": self.program.address}, {}

    def _options_in(self, question: Mapping[str, Any]) -> Options:
        return {name: question["options"].get(name) for name in self.program.defaults()}

    def _call_in(self, question: Mapping[str, Any], tensors: Tensors) -> tuple[Call, str]:
        """Returns the case, and its key in the caches."""
        about, options = self.about, self._options_in(question)
        inputs = {name: tensors[name] for name in about.inputs if name in tensors}
        upstreams = {
            "d_" + n: tensors["d_" + n] for n in about.differentiable if "d_" + n in tensors
        }
        self.program.call_for(inputs, options)  # refuses inputs that do not fit
        return about.call(inputs, options, upstreams), _key_of(inputs | upstreams, options)

    def _tape_of(self, call: Call, key: str) -> Tape:
        def record() -> Tape:
            # The tape outlives the question, whose tensors may be the caller's own memory.
            inputs, upstreams = (
                {name: each.clone() for name, each in tensors.items()}
                for tensors in (call.inputs, call.upstreams)
            )
            return self.about.checked(call._replace(inputs=inputs, upstreams=upstreams).record())

        return self.tapes.of(key, record)

    def _unreached(self, call: Call, tape: Tape) -> Tensors:
        """The inputs on which no output depends in this case, under their gradients' names."""
        names = [n for n in call.leaves if call.upstreams and "d_" + n not in tape.outputs]
        return {"d_" + name: call.inputs[name] for name in names}

    def _generate(self, question: Mapping[str, Any], _: Tensors) -> Answer:
        if (fields := question["fields"])["values"] == "hollow":
            return hollow_case(self.about, fields, self._options_in(question), self.named)
        call, tape = drawn(self.about, fields, self._options_in(question))
        if tape is not None:
            self.tapes.of(_key_of(call.inputs | call.upstreams, call.options), lambda: tape)
        chosen = {name: each for name, each in call.options.items() if each is not None}
        return {"options": chosen}, call.inputs | call.upstreams

    def _plan(self, question: Mapping[str, Any], tensors: Tensors) -> Answer:
        call, key = self._call_in(question, tensors)
        rows = None if key in self.tapes else self.about.rows_of(call)
        tape = rows.of(call, rows.FIRST).record() if rows else self._tape_of(call, key)
        planned = {
            name: (each.dtype, rows.whole_shape(name, each, call) if rows else each.value.shape)
            for name, each in tape.outputs.items()
        }
        planned |= {n: (each.dtype, each.shape) for n, each in self._unreached(call, tape).items()}
        outputs = [
            {"name": name, "dtype": dtype_name(planned[name][0]), "shape": planned[name][1]}
            for name in self.description["outline"]["outputs"]
            if name in planned
        ]
        return {"outputs": outputs}, {}

    def _estimate(
        self,
        question: Mapping[str, Any],
        call: Call,
        tape: Tape,
        got: Tensors,
        precision: Precision,
    ) -> Answer:
        notes = list(self.program.notes)
        if question["values_only"]:
            expected = {n: Expected.of(each) for n, each in tape.outputs.items()}
        else:
            estimator = Estimator(tape, precision, got, lambda: _moves_with_options(call))
            expected = (
                estimator.systematic() if question["systematic_only"] else estimator.expected()
            )
            notes += estimator.notes()
        for name, each in self._unreached(call, tape).items():
            expected[name] = Expected(torch.zeros(each.shape, dtype=torch.float64))
        outputs = []
        parts: Tensors = {}
        for name, own in expected.items():
            members = {n: x for n, x in own._asdict().items() if x is not None}
            outputs.append(
                {"name": name} | {n: x for n, x in members.items() if not torch.is_tensor(x)}
            )
            parts |= {f"{name} {n}": x for n, x in members.items() if torch.is_tensor(x)}
        return {"outputs": outputs, "notes": notes}, parts

    def _expect(self, question: Mapping[str, Any], tensors: Tensors) -> Answer:
        call, key = self._call_in(question, tensors)
        got = {n: tensors[n] for n in self.description["outline"]["outputs"] if n in tensors}
        seed = question.get("sample_seed")
        judged = key + _key_of(got, {"seed": seed})
        rows, sample = None if seed is None else self.about.rows_of(call), None
        if rows is not None and seed is not None:
            sample = self.samples.of(judged, functools.partial(rows.sample, call, got, seed))
        call, tape, got = sample[1:] if sample else (call, self._tape_of(call, key), got)
        if tape.unfit:
            raise Unfit(f"{tape.unfit}, so no kernel can be judged on these inputs")
        got = {name: each for name, each in got.items() if name in tape.outputs}
        presets, operands = question["options"]["precision"], _operands_of(call.inputs, tape, got)
        if operands == torch.float32 and not any(is_narrow(step.dtype) for step in tape.steps):
            presets = "+".join(sorted({*presets.split("+"), "f32"} - {"", "default"}))
        judged += f"{presets} {question['values_only']} {question['systematic_only']}"
        precision = Precision(presets, operands)
        answer = self.estimates.of(
            judged, lambda: self._estimate(question, call, tape, got, precision)
        )
        if rows is None or sample is None:
            return answer
        outputs = [
            each | ({"axis": rows.axes[each["name"]]} if each["name"] in rows.axes else {})
            for each in answer[0]["outputs"]
            if each["name"] in sample.got
        ]
        parts = {name: each for name, each in answer[1].items() if name.split()[0] in sample.got}
        return answer[0] | {"outputs": outputs, "indices": sample.indices}, parts

    @functools.cached_property
    def possible_mistakes(self) -> list[str]:
        probe = self.about.probe
        return mistakes.possible_in(self.about.call(probe.inputs, probe.options, {}))

    def _mistakes(self, question: Mapping[str, Any], tensors: Tensors) -> Answer:
        call, _ = self._call_in(question, tensors)
        is_small = sum(each.numel() for each in call.inputs.values()) <= 2**20
        listed = []
        parts: Tensors = {}
        for name, explanation, tape in mistakes.mistakes_in(
            call, self.possible_mistakes * is_small
        ):
            listed.append({"name": name, "explanation": explanation})
            parts |= {f"{name} {output}": each.value for output, each in tape.outputs.items()}
        return {"mistakes": listed}, parts
