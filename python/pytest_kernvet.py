"""The pytest plug-in. It stands outside the package, so that it slows no unrelated test run."""

import contextlib
import os

import pytest

SETTINGS = {
    "seed": "the seed of each kernvet check that names none (default: random)",
    "cases": "the number of cases of each kernvet check that names none",
}


def natural(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kernvet")
    for name, meaning in SETTINGS.items():
        group.addoption(f"--kernvet-{name}", type=natural, metavar="N", help=meaning)


def _failures_folder(config: pytest.Config) -> str:
    """The same for all of xdist's workers."""
    if hasattr(config, "cache"):
        with contextlib.suppress(OSError):  # a read-only tree must not stop the run
            return str(config.cache.mkdir("kernvet"))
    return os.path.abspath(config.getoption("basetemp") or "kernvet-failures")


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    if "KERNVET_SAVE_DIR" not in os.environ:
        patch.setenv("KERNVET_SAVE_DIR", _failures_folder(config))
    for name in SETTINGS:
        if (value := config.getoption(f"--kernvet-{name}")) is not None:
            patch.setenv(f"KERNVET_{name.upper()}", str(value))
