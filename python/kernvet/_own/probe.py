"""The probe is a small case on which the reference runs. What a check needs to know of a program is
learned by running that case, and cases near it."""

from typing import NamedTuple

import torch

from kernvet import _core
from kernvet._own.load.program import Invalid, Options, Program, Sizes, Tensors
from kernvet._own.load.tracebacks import account_of
from kernvet._own.load.values import Values
from kernvet._own.runs import run
from kernvet._own.tape.steps import Output, Tape
from kernvet._own.tape.wide import Refused

_PROBED_FAMILIES = ("normal", "uniform", "positive")


class Probe(NamedTuple):
    program: Program
    dtype: torch.dtype
    sizes: Sizes
    options: Options
    family: str
    inputs: Tensors
    tape: Tape

    def draw(self, sizes: Sizes, options: Options) -> Tensors:
        """Draws inputs like the probe's, with some other sizes."""
        return self.program.draw(self.sizes | sizes, options, Values(1, self.family, self.dtype))


def ones_upstream(_: str, output: Output) -> torch.Tensor:
    return torch.ones_like(output.value, dtype=output.dtype)


def case_text(sizes: Sizes, options: Options) -> str:
    return " ".join(f"{n}={each}" for n, each in (sizes | options).items() if each is not None)


def reference_error(program: Program, error: BaseException, case: str) -> Invalid:
    advice = "" if isinstance(error, Refused) or not case else program.advice
    return Invalid(
        f"the reference {program.name} failed, not the kernel"
        f"{', on ' + case if case else ''}: {account_of(error)}\n{advice}".rstrip()
    )


def first_probe(program: Program, dtype: torch.dtype) -> Probe:
    """Finds a small case on which the reference runs, and prefers one where it stays finite."""
    errors: list[Invalid] = []
    unfit = []
    for sizes, options in program.probes():
        for family in dict.fromkeys([program.families[0], *_PROBED_FAMILIES]):
            try:
                inputs = program.draw(sizes, options, Values(1, family, dtype))
                probe = Probe(
                    program, dtype, sizes, options, family, inputs, run(program, inputs, options)
                )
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
