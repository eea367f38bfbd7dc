"""Runs a package's own tests on its mutants, with the emulator's findings passed over.

    kernvet emulate -- python -m mutants.own_tests RUNS.json OUTCOMES.json

A run names a `module`, the `source` that takes its place, and the `arguments` of pytest.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

import pytest
import torch._dynamo  # noqa: F401  # so that each child need not import it again

from mutants.install import install


def _test(run: dict[str, Any]) -> NoReturn:
    install(run["module"], run["source"])
    lines = range(1, Path(run["source"]).read_text().count("\n") + 2)
    suppressions = [f"--kernvet-suppress={run['source']}:{line}" for line in lines]
    options = ["-p", "pytest_kernvet", "--kernvet-emulate", "-x", "-q", "--tb=line", "--no-header"]
    options += ["-o", "log_cli=false"]
    status = pytest.main([*options, *suppressions, *run["arguments"]])
    sys.stdout.flush()
    os._exit(status)


def main(runs: Path, outcomes: Path) -> None:
    """An outcome is pytest's exit status, of which 0 is a pass and 1 a failure."""
    known = json.loads(outcomes.read_text()) if outcomes.exists() else {}
    for name, run in json.loads(runs.read_text()).items():
        if name in known:
            continue
        if (child := os.fork()) == 0:
            _test(run)
        known[name] = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        outcomes.write_text(json.dumps(known))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
