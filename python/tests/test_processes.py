"""Workers, forks, and what they inherit."""

import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

KERNELS = """
import os, sys, time
import kernvet

declare = kernvet.declare(arrays="numpy", dtypes=["f32"])

def exact(gate, up):
    return kernvet.reference.swiglu(gate, up)["out"]

def hang():
    print("hanging in", os.getpid(), flush=True)
    time.sleep(600)

@declare
def hangs(gate, up):
    hang()

@declare
def exits(gate, up):
    sys.exit(0)

@declare
def imports(gate, up):
    import slow_module
    return exact(gate, up)

@declare
def imports_and_hangs(gate, up):
    import slow_module
    hang()

@declare
def counts_cores(gate, up):
    print("cores:", len(os.sched_getaffinity(0)), flush=True)
    return exact(gate, up)
"""
CHECK = "check", "--case", "swiglu T=3 F=5", "--backend"


@pytest.fixture(autouse=True)
def kernels(in_scratch_folder):
    Path("k.py").write_text(KERNELS)


@pytest.mark.parametrize("backend", ["k.py:hangs", "on_import.py:any"])
def test_a_hung_worker_ends_with_a_killed_driver(backend):
    Path("on_import.py").write_text("import k; k.hang()")
    arguments = sys.executable, "-m", "kernvet", *CHECK, backend
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as driver:
        line = next(line for line in driver.stderr if line.startswith("hanging in"))
        worker = os.pidfd_open(int(line.split()[-1]))
        driver.kill()
    ended = select.select([worker], [], [], 30)[0]
    if not ended:
        signal.pidfd_send_signal(worker, signal.SIGKILL)
    os.close(worker)
    assert ended


def test_an_exit_is_reported_with_its_own_status(command):
    status, output = command(*CHECK, "k.py:exits")
    assert status == 1 and "exit status 0" in output and "signal" not in output, output
    Path("script.py").write_text("import sys; sys.exit(0)")
    status, output = command(*CHECK, "script.py:any")
    assert status == 2 and "importing script.py failed" in output and "SystemExit" in output


def test_imports_do_not_count_towards_the_timeout(command):
    Path("slow_module.py").write_text("import time; time.sleep(2)")
    status, output = command(*CHECK, "k.py:imports", "--timeout", "1.5s")
    assert status == 0, output
    Path("slow_module.py").write_text("")
    status, output = command(*CHECK, "k.py:imports_and_hangs", "--timeout", "0.3s")
    assert status == 1 and "no answer within 0.3 s" in output


@pytest.mark.parametrize("setting", ["OMP_PROC_BIND=true", "OMP_PLACES=threads"])
def test_a_worker_gets_every_core_under_openmp_binding(command, monkeypatch, setting):
    monkeypatch.setenv(*setting.split("="))
    status, output = command(*CHECK, "k.py:counts_cores")
    assert status == 0 and f"cores: {len(os.sched_getaffinity(0))}\n" in output, output


FORKED = """
import multiprocessing
import numpy as np
import kernvet

q = np.random.default_rng(0).normal(size=(2, 4, 70, 8)).astype("f4")

def work():
    {}

work()
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.apply_async(work).get(timeout=30)
"""


@pytest.mark.parametrize(
    "work",
    [
        "kernvet.reference.attention(q, q, q)",
        "kernvet.assert_close('attention', dict(q=q, k=q, v=q), "
        "kernvet.reference.attention(q, q, q)['out'].astype('f4'))",
        "import torch; kernvet.torch.attention(*[torch.from_numpy(q)] * 3)",
    ],
    ids=["reference", "assert_close", "cpu kernel"],
)
def test_a_call_works_again_in_a_forked_child(python, monkeypatch, work):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    status, output = python("-c", FORKED.format(work))
    assert status == 0, output


def test_the_command_uses_the_interpreter_that_the_user_names(python, monkeypatch):
    monkeypatch.setenv("KERNVET_PYTHON", "/no/such/python")
    status, output = python("-m", "kernvet", "check", "--backend", "kernels.py:mine")
    assert status == 2 and "cannot run /no/such/python" in output, output


POOLED = """
import concurrent.futures, kernvet, numpy

pool = concurrent.futures.ProcessPoolExecutor(1)

def wrong(gate, up):
    return pool.submit(numpy.multiply, gate.copy(), up.copy()).result()

folder = "d\\udcff"
report = kernvet.check("swiglu", wrong, arrays="numpy", case="swiglu dtype=f32", save_dir=folder)
assert report.failed == 1
"""


def test_a_check_ends_though_the_kernel_forks_and_saves_under_any_name():
    subprocess.run([sys.executable, "-c", POOLED], check=True, timeout=60)
    assert len(os.listdir(b"d\xff")) == 1
