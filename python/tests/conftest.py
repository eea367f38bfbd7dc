import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the tests marked `full`")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[it for it in items if it.get_closest_marker("full")])
        items[:] = [it for it in items if not it.get_closest_marker("full")]


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def one_torch_thread():
    """On small cases, torch's other threads only spin on the cores that the reference needs."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "build/python"), prepend=os.pathsep)


def run(*words, **variables):
    """Returns a program's status, and all that it and its children printed."""
    done = subprocess.run(
        list(map(str, words)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | variables,
        text=True,
        errors="replace",
    )
    return done.returncode, done.stdout


@pytest.fixture
def python():
    return functools.partial(run, sys.executable)


@pytest.fixture
def command():
    """Starts the binary as `python -m kernvet` does, without paying for an interpreter."""
    binary = ROOT / "build/bin/kernvet"
    return functools.partial(run, binary, KERNVET_PYTHON=sys.executable, KERNVET_COMMAND="kernvet")


@pytest.fixture
def change_ptx(monkeypatch):
    """Runs Triton's PTX with a pattern replaced."""
    import triton

    from kernvet._gpu import driver

    def change(pattern, replacement):
        def loaded(name, cubin, shared_bytes):
            cache = Path(triton.knobs.cache.dir).glob(f"*/{name}.cubin")
            path = next(each for each in cache if each.read_bytes() == cubin).with_suffix(".ptx")
            text, count = re.subn(pattern, replacement, path.read_text())
            assert count > 0, pattern
            return load(name, text.encode(), shared_bytes)

        load = driver._loaded
        monkeypatch.setattr(driver, "_loaded", loaded)

    return change
