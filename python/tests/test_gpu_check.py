"""The verdicts of scripts/gpu_check.sh, in a bundle whose programs are mocks."""

import dataclasses
import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest

KERNVET = """
[[ $1 != check ]] || echo "$*" >>checks.txt
[[ $* == *--timeout\\ 10s* || $1 != check ]] || exit 2
[[ $* != *scaled_matmul* ]] || echo "$NOTE"
[[ $1 != check || $* != *cuda:hopper* ]] || exit "${HOPPER:-0}"
"""
PRIMITIVES = 'echo "PASS: the primitives of an ${GPU:-sm_90} equal the emulator"'
SANITIZER = """
[[ $* != *cuda:overrun* ]] || echo "$CONTROL"
[[ $2 != racecheck ]] || echo "$RACE"
"""
USUAL = {
    "NOTE": "  note: cuBLASLt took some of the products",
    "CONTROL": "========= Invalid __global__ atomic of size 4 bytes",
}


@pytest.fixture
def verdicts(root):
    programs = {
        "kernvet": KERNVET,
        "compare_primitives": PRIMITIVES,
        "compute-sanitizer": SANITIZER,
    }
    Path("bin").mkdir()
    for name, body in programs.items():
        Path("bin", name).write_text(f"#!/bin/bash\n{body}")
        Path("bin", name).chmod(0o755)
    shutil.copy(root / "scripts/gpu_check.sh", ".")

    def run(*parts, **variables):
        variables |= {"PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}", "PYTHON": "false"}
        done = subprocess.run(
            ["./gpu_check.sh", *parts],
            env=os.environ | USUAL | variables,
            capture_output=True,
            text=True,
        )
        lines = done.stdout.splitlines()
        others = [line for line in lines if line.startswith(("FAIL", "NOT RUN"))]
        of_python = re.compile("PyTorch|Python")
        return done.returncode, [
            each.split(":")[0] for each in others if not of_python.search(each)
        ]

    return run


def test_the_results_are_packed(verdicts):
    assert verdicts("-o", "out", "sanitizer", "kernels") == (0, [])
    assert sorted(os.listdir("out")) == ["kernels.tar.gz", "sanitizer.tar.gz"]
    assert verdicts("executor") == (3, [])  # there is no Python for it
    assert verdicts("sanitiser")[0] == 2
    with tarfile.open("out/sanitizer.tar.gz") as archive:
        assert b"PASS compute-sanitizer memcheck" in (
            archive.extractfile("sanitizer/log.txt").read()
        )


def test_an_unused_cublaslt_has_not_passed(verdicts):
    assert verdicts(NOTE="") == (3, ["NOT RUN cuBLASLt"])


def test_a_blind_sanitizer_has_not_passed(verdicts):
    assert verdicts(CONTROL="") == (3, ["NOT RUN compute-sanitizer"])


def test_a_report_fails_whatever_the_exit_status(verdicts):
    race = "========= Error: Race reported between Write access at kernel+0x70"
    assert verdicts(RACE=race) == (1, ["FAIL compute-sanitizer racecheck"])


def test_the_warp_specialized_kernel_is_checked_where_it_can_run(verdicts):
    assert verdicts(HOPPER="1") == (1, ["FAIL check cuda"])
    assert verdicts(HOPPER="1", GPU="sm_80") == (3, [])


def test_the_real_command_takes_each_check(verdicts, command):
    verdicts()
    lines = Path("checks.txt").read_text().splitlines()
    assert len(lines) >= 6
    for line in lines:
        words = re.sub(r"--backend \S+|--(budget|cases) \S+", "", line).split()
        status, output = command(*words, "--cases", 0)
        assert (status, "NOT CHECKED" in output) == (3, True), output


def test_ptxas_takes_each_compared_instruction_and_the_emulator_runs_it(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "bench")
    import compare_instructions as compared

    emulator, kernels = compared.Driver(compared.stand_in.calls()), []
    with compared.stand_in.choosing("sm_90", 1), compared.Ledger() as ledger:
        for number, trial in enumerate(compared.trials(90)):
            emulator.results(dataclasses.replace(trial, rows=trial.rows[: trial.threads]))
            head, _, kernel = trial.ptx.decode().partition("\n")
            kernels.append(kernel.replace(".entry one", f".entry k{number}"))
    assert ledger.counts()["launches"] == len(kernels) > 300
    Path("all.ptx").write_text("\n".join([head, *kernels]))
    subprocess.run(["ptxas", "-O0", "-arch=sm_90a", "all.ptx"], check=True)


def test_one_wrong_bit_of_a_product_is_a_difference(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "bench")
    import compare_instructions as compared

    for trial in compared.products.trials(90):
        (results,) = compared.emulated(trial, 90)
        assert len(np.unique(results)) > len(results) / 2, trial.name
        results[-1, -1] ^= np.uint64(1)
        assert ": 1 of 3584 differ" in compared.difference(trial, results, 90)


def test_an_approximation_must_lie_within_the_emulators_errors(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "bench")
    from compare_instructions import outside_the_errors

    def bits(*values):
        return np.array(values, np.float32).view(np.uint32).astype(np.uint64)

    emulated = [bits(1, 1, np.nan, 0), bits(2, 2, np.nan, 0)]
    outside = outside_the_errors(bits(2.05, 2.2, np.nan, np.nan), emulated, "f32")
    assert outside.tolist() == [False, True, False, True]
