"""Checks mutants of a package's kernels, and lists those that survive.

    cd bench && PYTHONPATH=../build/python ../.venv/bin/python -m mutants liger FOLDER --count 300

The originals are checked first, since a mutant of a kernel that fails would count as caught. A
second run in the same folder goes on where the first stopped, and may ask for more mutants.
"""

import argparse
import collections
import importlib
import importlib.util
import json
import os
import random
import subprocess
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from mutants.rules import Mutant, mutants_of

# A file like this is the backend of a mutant's check.
BACKEND = """
from mutants.install import install
install({module!r}, {path!r})
from {package} import {subject}
"""
# Triton refuses some mutants, which are then no programs at all.
NOT_COMPILED = "CompilationError"


def job_of(package: ModuleType, subject: str, name: str, backend: object) -> dict[str, Any]:
    is_own = hasattr(package, f"{subject}_op")
    return {
        "id": name,
        "op": f"{package.__file__}:{subject}_op" if is_own else subject,
        "backend": f"{backend}:{subject}",
        "args": ["--device", "emulated", "--seed", "1", "--no-save", "--shrink-budget", "0.1"],
    }


def run_batch(folder: Path, jobs: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    (folder / "jobs.jsonl").write_text("".join(json.dumps(job) + "\n" for job in jobs))
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    command = [sys.executable, "-m", "kernvet", "batch", "jobs.jsonl", "-o", "results.jsonl"]
    if subprocess.call(command, cwd=folder, env=os.environ | {"PYTHONPATH": path}) not in range(4):
        sys.exit("the batch did not end")
    results = map(json.loads, (folder / "results.jsonl").read_text().splitlines())
    return {result["id"]: result for result in results}


def drawn_mutants(package: ModuleType) -> list[tuple[str, Mutant]]:
    """All of them, each with its subject, in one random order."""
    mutants = []
    for subject, (module, kernels) in package.SUBJECTS.items():
        spec = importlib.util.find_spec(module)
        assert spec is not None and spec.origin is not None, f"{module} is not installed"
        source = Path(spec.origin).read_text()
        mutants += [(subject, each) for name in kernels for each in mutants_of(source, name)]
    random.Random(1).shuffle(mutants)
    return mutants


def outcome_of(result: dict[str, Any]) -> str:
    if NOT_COMPILED in result["output"]:
        return "does not compile"
    return {"fail": "caught", "pass": "survived"}.get(result["verdict"], "no verdict")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", help="a module of this folder, such as liger")
    parser.add_argument("folder", type=Path, help="gets the mutants and their results")
    parser.add_argument("--count", type=int, default=300)
    arguments = parser.parse_args()
    package = importlib.import_module(f"mutants.{arguments.package}")
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)

    originals = [job_of(package, each, each, package.__file__) for each in package.SUBJECTS]
    results = run_batch(folder, originals)
    if failing := [each for each in package.SUBJECTS if results[each]["verdict"] != "pass"]:
        sys.exit(f"these originals do not pass: {', '.join(failing)}")

    jobs, mutants = [], {}
    for number, (subject, mutant) in enumerate(drawn_mutants(package)[: arguments.count]):
        name = f"mutant_{number}"
        source, backend = folder / f"{name}_source.py", folder / f"{name}.py"
        source.write_text(mutant.source)
        module = package.SUBJECTS[subject][0]
        backend.write_text(
            BACKEND.format(
                module=module, path=str(source), package=package.__name__, subject=subject
            )
        )
        jobs.append(job_of(package, subject, name, backend))
        mutants[name] = mutant
    results = run_batch(folder, jobs)

    counts = collections.Counter(
        (each.rule, outcome_of(results[name])) for name, each in mutants.items()
    )
    for (rule, outcome), count in sorted(counts.items()):
        print(f"{rule:18} {outcome:18} {count:4}")
    for name, each in mutants.items():
        if (outcome := outcome_of(results[name])) in ("survived", "no verdict"):
            print(
                f"{outcome}: {name}, {each.kernel}, line {each.line}: {each.before} -> {each.after}"
            )


if __name__ == "__main__":
    main()
