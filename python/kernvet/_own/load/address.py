"""Loads the op at an address: FILE.py:OP, a KernelBench task's FILE.py, or a definition's JSON.

Loading runs the file's code, so an address must come from the user, and never from a saved case.
"""

from collections.abc import Sequence
from pathlib import Path

from kernvet._files import names_in
from kernvet._own.load.definition import Definition
from kernvet._own.load.function import OwnFunction
from kernvet._own.load.kernelbench import Task
from kernvet._own.load.program import Invalid, Program


def load(address: str, settings: Sequence[str] = (), workloads: str = "") -> Program:
    """`settings` are texts that may hold NAME=VALUE words for a task's or a definition's sizes."""
    path, name = (address, "") if address.endswith((".py", ".json")) else address.rsplit(":", 1)
    if not Path(path).is_file():
        raise Invalid(f"there is no file {path}")
    if workloads and not path.endswith(".json"):
        raise Invalid("--workload goes with a definition.json")
    program: Program
    if path.endswith(".json"):
        program = Definition(Path(path), workloads, settings)
    elif not name:
        program = Task(Path(path), settings)
    else:
        names = names_in(path)
        if not isinstance(names.get(name), OwnFunction):
            ops = [key for key, each in names.items() if isinstance(each, OwnFunction)]
            raise Invalid(
                f"{name} in {path} is no op; put @kernvet.op(x='T E', ...) before it"
                if name in names
                else f"{path} has no op {name!r}; it has {', '.join(ops) or 'none'}"
            )
        program = names[name].program
    program.address = [address, *(["--workload", workloads] if workloads else [])]
    return program
