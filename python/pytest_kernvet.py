"""The pytest plug-in. It stands outside the package, so that it slows no unrelated test run."""

import contextlib
import os
import sys
from collections.abc import Generator

import pytest

SETTINGS = {
    "seed": "the seed of each kernvet check that names none (default: random)",
    "cases": "the number of cases of each kernvet check that names none",
    "autotune": "the most configurations of each autotuner to try on the emulated GPU",
}


def natural(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kernvet")
    for name, meaning in SETTINGS.items():
        group.addoption(f"--kernvet-{name}", type=natural, metavar="N", help=meaning)
    group.addoption(
        "--kernvet-emulate", action="store_true", help="run with the emulated GPU as CUDA device 0"
    )
    group.addoption(
        "--kernvet-gpu", metavar="GPU", help="sm_80 (the default), sm_89, sm_90, sm_100 or sm_120"
    )
    group.addoption(
        "--kernvet-suppress",
        action="append",
        metavar="FILE:LINE",
        help="pass over the emulator's findings at this line, and count them",
    )


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    """Comes before any conftest.py can import PyTorch, and before pytest captures the output."""
    options = early_config.known_args_namespace
    if options.kernvet_emulate:
        _have_emulated_gpu(options.kernvet_gpu, options.kernvet_seed)
    elif options.kernvet_gpu:
        raise pytest.UsageError("--kernvet-gpu goes with --kernvet-emulate")
    if options.kernvet_suppress:
        from kernvet._gpu.suppress import suppress

        try:
            suppress(options.kernvet_suppress)
        except ValueError as error:
            raise pytest.UsageError(str(error)) from error
    yield


def _have_emulated_gpu(asked: str | None, seed: int | None) -> None:
    from kernvet._gpu import stand_in
    from kernvet_device import library

    try:
        gpu = stand_in.gpu_named(f"emulated:{asked or library.gpu_of_process() or 'sm_80'}")
    except ValueError as error:
        raise pytest.UsageError(f"--kernvet-gpu: {error}") from error
    if library.gpu_of_process() == gpu:
        return
    main = sys.modules["__main__"]
    if main.__package__ != "pytest" and os.path.basename(sys.argv[0]) not in ("pytest", "py.test"):
        raise pytest.UsageError(
            "--kernvet-emulate starts pytest again, which it cannot do inside another program; "
            f"run that program under: kernvet emulate --gpu {gpu} --"
        )
    stand_in.restart_on(gpu, 1 if seed is None else seed, is_watched=True)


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
    if config.getoption("--kernvet-emulate"):
        from kernvet._gpu.suite import EmulatedSuite

        config.pluginmanager.register(EmulatedSuite(config))
