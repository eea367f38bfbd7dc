import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import kernvet

Function = Callable[..., Any]
FORWARD: dict[str, Any] = {"backward": False}  # the settings of a kernel with no gradients
Record = dict[str, Any]  # a job of `kernvet batch`, or its result


class Table:
    """Puts each check into a module: its kernel as NAME, and its reference as NAME_op."""

    def __init__(self, module_names: dict[str, Any]) -> None:
        self.names = module_names
        self.ops: dict[str, str] = {}  # by check, as the command takes them

    def add_built_in(self, name: str, op: str, kernel: Function, **settings: Any) -> None:
        self.names[name] = kernvet.declare(**settings)(kernel)
        self.ops[name] = op

    def add(
        self,
        name: str,
        reference: Function,
        kernel: Function,
        settings: Mapping[str, Any] | None = None,
        **inputs: Any,
    ) -> None:
        """`settings` are those of `kernvet.declare`, and `inputs` those of `kernvet.op`."""
        reference.__name__ = name
        self.names[f"{name}_op"] = kernvet.op(**inputs)(reference)
        self.add_built_in(name, f"{self.names['__file__']}:{name}_op", kernel, **settings or {})

    def job(self, name: str, *arguments: str) -> Record:
        return {
            "id": name,
            "op": self.ops[name],
            "backend": f"{self.names['__file__']}:{name}",
            "args": ["--device", "emulated", "--seed", "1", "--no-save", *arguments],
        }


def run_kernvet(folder: Path, *arguments: str | Path) -> None:
    """Runs the command in that folder, where it can import what this process can."""
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-m", "kernvet", *arguments]
    if subprocess.call(command, cwd=folder, env=variables) not in range(4):
        sys.exit(f"kernvet {arguments[0]} did not end")


def run_batch(folder: Path, jobs: list[Record]) -> dict[str, Record]:
    """Does the jobs that have no result in the folder yet, and returns all results by id."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "jobs.jsonl").write_text("".join(json.dumps(job) + "\n" for job in jobs))
    run_kernvet(folder, "batch", "jobs.jsonl", "-o", "results.jsonl")
    results = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
    return {result["id"]: result for result in results}
