"""Checks mutants of a package's kernels, and lists those that survive.

    cd bench && PYTHONPATH=../build/python ../.venv/bin/python -m mutants liger FOLDER --count 300

The originals are checked first, since a mutant of a kernel that fails would count as caught. A
second run in the same folder goes on where the first stopped, and may ask for more mutants.
"""

import argparse
import collections
import importlib
import importlib.util
import itertools
import json
import random
import sys
from pathlib import Path
from types import ModuleType

from field.table import Record, run_batch, run_kernvet

from mutants.rules import Mutant, mutants_of

# A file like this is the backend of a mutant's check.
BACKEND = """
from mutants.install import install
install({module!r}, {path!r})
from {package} import {check}
"""
# Triton refuses some mutants, which are then no programs at all.
NOT_COMPILED = "CompilationError"
UNSHRUNK = ("--shrink-budget", "0.1")


def source_of(module: str) -> Path:
    """Found without an import, which for some packages needs a GPU."""
    package, *inner = module.split(".")
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        sys.exit(f"{package} is not installed")
    return Path(spec.origin).parent.joinpath(*inner).with_suffix(".py")


def drawn_mutants(package: ModuleType) -> list[tuple[str, Mutant]]:
    """All of them, each with the name of its check, in one random order."""
    mutants = []
    for check, (module, kernels) in package.MUTATED.items():
        source = source_of(module).read_text()
        mutants += [(check, each) for name in kernels for each in mutants_of(source, name)]
    random.Random(1).shuffle(mutants)
    return mutants


def written_job(package: ModuleType, module: str, check: str, source: Path) -> Record:
    """A job that does the check with that source in the place of the module."""
    backend = source.with_name(f"{source.stem}_{check}.py")
    backend.write_text(
        BACKEND.format(module=module, path=str(source), package=package.__name__, check=check)
    )
    job: Record = package.TABLE.job(check, *UNSHRUNK)
    return job | {"id": backend.stem, "backend": f"{backend}:{check}"}


def outcome_of(result: Record) -> str:
    if NOT_COMPILED in result["output"]:
        return "does not compile"
    return {"fail": "caught", "pass": "survived"}.get(result["verdict"], "no verdict")


def checks_of(package: ModuleType, first: str) -> list[str]:
    return [first, *getattr(package, "FURTHER_CHECKS", {}).get(first, [])]


def outcomes_of_checks(package: ModuleType, checks: dict[str, str], folder: Path) -> dict[str, str]:
    """`checks` has the first check of each mutant, by its name. One that survives gets the next."""
    outcomes = dict.fromkeys(checks, "survived")
    for turn in itertools.count():
        jobs = {
            name: written_job(package, package.MUTATED[first][0], check, folder / f"{name}.py")
            for name, first in checks.items()
            for check in checks_of(package, first)[turn : turn + 1]
            if outcomes[name] == "survived"
        }
        if not jobs:
            break
        results = run_batch(folder, list(jobs.values()))
        outcomes |= {name: outcome_of(results[job["id"]]) for name, job in jobs.items()}
    return outcomes


def outcomes_of_own_tests(
    package: ModuleType, checks: dict[str, str], folder: Path, checkout: Path
) -> dict[str, str]:
    """`checks` has the check of each mutant, by its name."""

    def run_of(check: str, source: Path | None = None) -> Record:
        module = package.MUTATED[check][0]
        arguments = package.OWN_TESTS[check]
        return {
            "module": module,
            "source": str(source or source_of(module)),
            "arguments": arguments,
        }

    runs = {check: run_of(check) for check in package.MUTATED}
    runs |= {name: run_of(check, folder / f"{name}.py") for name, check in checks.items()}
    files = [folder / "test_runs.json", folder / "test_outcomes.json"]
    files[0].write_text(json.dumps(runs))
    run_kernvet(checkout, "emulate", "--", sys.executable, "-m", "mutants.own_tests", *files)
    statuses = json.loads(files[1].read_text())
    if failing := [check for check in package.MUTATED if statuses[check] != 0]:
        sys.exit(f"the tests of these originals do not pass: {', '.join(failing)}")
    return {name: {0: "survived", 1: "caught"}.get(statuses[name], "no verdict") for name in checks}


def print_counts(title: str, outcomes: dict[str, str], mutants: dict[str, Mutant]) -> None:
    print(title)
    counts = collections.Counter((mutants[name].rule, each) for name, each in outcomes.items())
    counts.update(("all", each) for each in outcomes.values())
    for (rule, outcome), count in sorted(counts.items()):
        print(f"  {rule:18} {outcome:18} {count:4}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", help="a module of bench/field, such as liger")
    parser.add_argument("folder", type=Path, help="gets the mutants and their results")
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument(
        "--own-tests",
        type=Path,
        metavar="CHECKOUT",
        help="also runs the tests in the package's source tree, on the mutants that were caught",
    )
    arguments = parser.parse_args()
    package = importlib.import_module(f"field.{arguments.package}")
    folder = arguments.folder.resolve()

    originals = [check for first in package.MUTATED for check in checks_of(package, first)]
    results = run_batch(folder, [package.TABLE.job(each, *UNSHRUNK) for each in originals])
    if failing := [each for each in originals if results[each]["verdict"] != "pass"]:
        sys.exit(f"these originals do not pass: {', '.join(failing)}")

    checks, mutants = {}, {}
    for number, (check, mutant) in enumerate(drawn_mutants(package)[: arguments.count]):
        name = f"mutant_{number}"
        (folder / f"{name}.py").write_text(mutant.source)
        checks[name], mutants[name] = check, mutant
    outcomes = outcomes_of_checks(package, checks, folder)
    print_counts("a default check", outcomes, mutants)
    for name, each in mutants.items():
        if outcomes[name] in ("survived", "no verdict"):
            change = f"line {each.line}: {each.before} -> {each.after}"
            print(f"{outcomes[name]}: {name}, {each.kernel}, {change}")
    if arguments.own_tests:
        caught = {name: check for name, check in checks.items() if outcomes[name] == "caught"}
        outcomes = outcomes_of_own_tests(package, caught, folder, arguments.own_tests)
        print_counts("the package's own tests, on those that were caught", outcomes, mutants)


if __name__ == "__main__":
    main()
