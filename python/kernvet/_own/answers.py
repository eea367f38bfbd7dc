"""Answers the questions that properties/op/own_op.cpp asks about an op.

A question names a method of `Reference`: _describe the op, _generate a case's inputs, _plan its
outputs' shapes and types, or _expect their exact values and allowances.
"""

import functools
import hashlib
import json
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from kernvet import _core
from kernvet._arrays import LIBRARY_NAMES, TORCH_STATE, Bits, all_to_bits, as_torch, dtype_name
from kernvet._own.allowance.expectation import expectations_of
from kernvet._own.allowance.precision import Precision
from kernvet._own.description import Description, reference_error
from kernvet._own.kernels import schema_in
from kernvet._own.load.costs import elements_at
from kernvet._own.load.program import Invalid, Options, Program, Tensors, Unfit
from kernvet._own.load.values import Values
from kernvet._own.runs import run
from kernvet._own.tape.aten import is_continuous
from kernvet._own.tape.fitness import refuse_if_too_large
from kernvet._own.tape.steps import Output, Tape
from kernvet._own.tape.wide import Refused

Answer = tuple[dict[str, Any], Tensors]

# Three questions about a case need the same tape, and other cases' questions come between them.
_KEPT_TAPES, _KEPT_BYTES = 12, 2**29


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
    floats = [each if is_continuous(each) else torch.bfloat16 for each in floats]
    return max(floats, key=lambda each: torch.finfo(each).eps, default=torch.float32)


class Reference:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.tapes: OrderedDict[str, Tape] = OrderedDict()
        self.last_expected: tuple[str, Answer] = "", ({}, {})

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
        given = {
            n: as_torch(each).clone(memory_format=torch.contiguous_format)
            for n, each in bits.items()
        }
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

    def _record(self, inputs: Tensors, options: Options, upstream: Any) -> Tape:
        about = self.about
        leaves = about.leaves if upstream is not None else []
        leaves = [name for name in leaves if is_continuous(inputs[name].dtype)]
        tape = run(
            self.program, inputs, options, about.written, leaves, upstream or (lambda *_: None)
        )
        for name, output in tape.outputs.items():
            if not output.is_gradient and name not in about.outputs:
                raise Refused(f"it returns {name} only sometimes; return the same outputs always")
        return tape

    def _keep(self, key: str, tape: Tape) -> None:
        self.tapes[key] = tape
        while len(self.tapes) > _KEPT_TAPES or (
            len(self.tapes) > 1
            and sum(t.size_in_bytes() for t in self.tapes.values()) > _KEPT_BYTES
        ):
            self.tapes.popitem(last=False)

    def _generate(self, question: Mapping[str, Any], _: Tensors) -> Answer:
        program, fields, options = self.program, question["fields"], self._options_in(question)
        sizes = {name: int(fields[name]) for name in program.sizes}
        backward = fields["backward"] == "true"
        if backward and not self.about.leaves:
            raise _core.Unsupported(f"the reference {program.name} has no gradient")
        if sizes:
            refuse_if_too_large(elements_at(self.about.costs, sizes, backward))
        dtype = getattr(torch, LIBRARY_NAMES[fields["dtype"]])
        values, upstreams = Values(int(fields["data"]), fields["values"], dtype), {}

        def draw_upstream(name: str, output: Output) -> Tensor | None:
            if name not in self.about.differentiable:
                return None
            upstreams["d_" + name] = values.upstream("d_" + name, output.value.shape, output.dtype)
            return upstreams["d_" + name]

        try:
            inputs = program.draw(sizes, options, values)
            tape = self._record(inputs, options, draw_upstream if backward else None)
        except (Invalid, Unfit, Refused, _core.Unsupported):
            raise
        except Exception as error:
            if not program.excuses(sizes, options, values.family):
                raise
            raise Unfit(f"the reference raises {type(error).__name__} on varied inputs") from error
        if tape.unfit:
            raise Unfit(tape.unfit)
        self._keep(_key_of(inputs | upstreams, options), tape)
        chosen = {name: each for name, each in options.items() if each is not None}
        return {"options": chosen}, inputs | upstreams

    def _tape_for(self, question: Mapping[str, Any], tensors: Tensors) -> tuple[Tape, str, Tensors]:
        """Returns the case's tape, its cache key, and zeros as the gradient of each input that no
        output depends on in this case."""
        about, options = self.about, self._options_in(question)
        inputs = {name: tensors[name] for name in about.inputs if name in tensors}
        upstreams = {
            "d_" + n: tensors["d_" + n] for n in about.differentiable if "d_" + n in tensors
        }

        def stored_upstream(name: str, output: Output) -> Tensor | None:
            found, wanted = upstreams.get("d_" + name), list(output.value.shape)
            if found is not None and list(found.shape) != wanted:
                raise Invalid(f"d_{name} has shape {list(found.shape)}, expected {wanted}")
            if found is not None and not is_continuous(found.dtype):
                raise Invalid(f"d_{name} is {dtype_name(found.dtype)}, expected a float type")
            return found

        key = _key_of(inputs | upstreams, options)
        if key not in self.tapes:
            self._keep(key, self._record(inputs, options, stored_upstream if upstreams else None))
        self.tapes.move_to_end(key)
        tape = self.tapes[key]
        unreached = [n for n in about.leaves if upstreams and "d_" + n not in tape.outputs]
        return tape, key, {"d_" + name: torch.zeros_like(inputs[name]) for name in unreached}

    def _plan(self, question: Mapping[str, Any], tensors: Tensors) -> Answer:
        tape, _, zeros = self._tape_for(question, tensors)
        planned = {name: (each.dtype, each.value.shape) for name, each in tape.outputs.items()}
        planned |= {name: (each.dtype, each.shape) for name, each in zeros.items()}
        outputs = [
            {"name": name, "dtype": dtype_name(planned[name][0]), "shape": planned[name][1]}
            for name in self.description["outline"]["outputs"]
            if name in planned
        ]
        return {"outputs": outputs}, {}

    def _expect(self, question: Mapping[str, Any], tensors: Tensors) -> Answer:
        tape, key, zeros = self._tape_for(question, tensors)
        if tape.unfit:
            raise Unfit(f"{tape.unfit}, so no kernel can be judged on these inputs")
        got = {name: tensors[name] for name in tape.outputs if name in tensors}
        presets = tuple(question["options"]["precision"].split("+"))
        key += _key_of(got, {"presets": presets, "values_only": question["values_only"]})
        if key == self.last_expected[0]:
            return self.last_expected[1]
        parts = {f"{name} value": each.double() for name, each in zeros.items()}
        parts |= {f"{name} value": each.value for name, each in tape.outputs.items()}
        undecided, notes = {}, list(self.program.notes)
        if not question["values_only"]:
            inputs = {name: tensors[name] for name in self.about.inputs}
            precision = Precision(presets, _operands_of(inputs, tape, got))
            expected, unknown = expectations_of(tape, precision, got)
            for name, each in expected.items():
                parts |= {f"{name} {n}": x for n, x in each._asdict().items() if torch.is_tensor(x)}
                undecided[name] = each.undecided
            notes += [
                f"kernvet has no rule for {op}, so it guessed its error" for op in sorted(unknown)
            ]
        exact = {name: not is_continuous(each.dtype) for name, each in tape.outputs.items()}
        outputs = [
            {"name": name, "exact": exact.get(name, False), "undecided": undecided.get(name, 0)}
            for name in (*tape.outputs, *zeros)
        ]
        self.last_expected = key, ({"outputs": outputs, "notes": notes}, parts)
        return self.last_expected[1]
