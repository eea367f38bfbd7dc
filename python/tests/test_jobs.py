"""check --jobs with a Python kernel. The search's own tests have crashes, hangs and skips."""

import json
import re
from pathlib import Path

import pytest

KERNELS = """
import os
import kernvet

@kernvet.declare(arrays="numpy", dtypes=["f32"])
def right(x, weight):
    open(f"worker-{os.getpid()}", "w").close()
    return x @ weight.T

plans = {}

@kernvet.declare(arrays="numpy", dtypes=["f32"])
def stale(x, weight):
    key = (x.shape, weight.shape)
    if x.size > 999 and key in plans:
        return plans[key]
    plans.clear()
    return plans.setdefault(key, x @ weight.T)
"""


@pytest.fixture
def check(command):
    Path("mine.py").write_text(KERNELS)
    return lambda *words: command("check", "linear", "--small", "--seed", 3, *words)


def test_several_workers_print_and_write_what_one_does(check):
    def run(jobs):
        status, output = check("--backend=mine.py:right", "--cases=150", "-j", jobs, "--json=a")
        written = json.loads(Path("a").read_text())
        del written["ops"][0]["seconds"]
        return status, re.sub(r"\([\d.]+ s\)", "", output), written

    several = run(3)
    assert len(list(Path().glob("worker-*"))) > 1
    assert several == run(1)
    assert several[0] == 0


def test_a_repeat_follows_its_original_on_one_worker(check):
    flags = ["--backend=mine.py:stale", "--shrink-budget=0s", "--no-save"]
    one, several = (re.search(r"case \d+ failed", check(*flags, "-j", n)[1])[0] for n in (1, 4))
    assert several == one


@pytest.mark.parametrize("jobs", [0, -1, 257])
def test_a_count_out_of_range_is_refused(command, jobs):
    status, output = command("check", f"--jobs={jobs}")
    assert (status, f"--jobs is {jobs}, expected 1 to 256" in output) == (2, True), output
