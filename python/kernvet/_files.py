"""Runs a Python file that the user named, as in FILE.py:FUNC."""

import runpy
import sys
import traceback
from pathlib import Path
from typing import Any


def names_in(path: str) -> dict[str, Any]:
    """Returns the file's global names. The file can import modules from its own folder."""
    if not Path(path).is_file():
        raise ValueError(f"there is no file {path}")
    sys.path.insert(0, str(Path(path).resolve().parent))
    try:
        return runpy.run_path(path, run_name=Path(path).stem)
    except (Exception, SystemExit) as error:
        raise ValueError(f"importing {path} failed:\n{traceback.format_exc(limit=-3)}") from error
