"""Runs the checks of one library, which must be installed, as a batch.

    cd bench && PYTHONPATH=../build/python ../.venv/bin/python -m field gems FOLDER --cases 30

Further arguments go to each check. `kernvet report FOLDER/results.jsonl` shows the verdicts.
"""

import argparse
import importlib
from pathlib import Path

from field.table import run_batch

parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("library", help="a module of this folder, such as gems")
parser.add_argument("folder", type=Path, help="gets the results")
arguments, for_checks = parser.parse_known_args()
table = importlib.import_module(f"field.{arguments.library}").TABLE
run_batch(arguments.folder, [table.job(name, *for_checks) for name in table.ops])
