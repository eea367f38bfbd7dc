import hashlib
import json
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

SMALL = "swiglu T=3 F=5 backward=true"


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def listed(folder):
    return json.loads(Path(folder, "manifest.json").read_text())["fixtures"]


@pytest.fixture
def released(root):
    return Path(shutil.copytree(root / "fixtures/golden/format-1", "released"))


def test_the_set_repeats_to_the_byte(command, monkeypatch):
    assert command("fixtures", "generate", "a")[0] == 0
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert command("fixtures", "generate", "b")[0] == 0
    assert contents("a") == contents("b")
    assert len(listed("a")) >= 100
    for entry in listed("a"):
        assert hashlib.sha256(Path("a", entry["file"]).read_bytes()).hexdigest() == entry["sha256"]


def test_a_reader_and_one_comparison_are_enough(command):
    assert command("fixtures", "generate", "a", "--case", SMALL)[0] == 0
    case = load_file(Path("a", listed("a")[0]["file"]))
    mine = case["gate"] / (1 + np.exp(-case["gate"])) * case["up"]
    assert (mine.dtype, case["out"].dtype) == (np.float32, np.float64)
    assert np.all(abs(mine - case["out"]) <= case["allowance_out"])
    assert not np.all(abs(mine * 1.0001 - case["out"]) <= case["allowance_out"])


def test_filters_add_to_what_is_there(command):
    assert command("fixtures", "generate", "a", "--op", "rope", "--dtype", "bf16")[0] == 0
    first = listed("a")
    assert {tuple(entry["descriptor"].split()[:2]) for entry in first} == {("rope", "dtype=bf16")}
    assert command("fixtures", "generate", "a", "--case", SMALL)[0] == 0
    assert len(listed("a")) == len(first) + 1


def test_damaged_and_missing_files_are_named(command, released):
    gone, damaged = (released / entry["file"] for entry in listed(released)[:2])
    gone.unlink()
    data = bytearray(damaged.read_bytes())
    data[-1] ^= 1
    damaged.write_bytes(data)
    status, output = command("fixtures", "verify", released)
    assert status == 2
    assert f"MISSING {gone}" in output
    assert f"DAMAGED {damaged}" in output
    assert "130 passed" in output


@pytest.mark.parametrize(
    ("backend", "expected"), [("cpu", 0), ("cuda-emulated", 0), ("fault:rope.other_pairing", 1)]
)
def test_a_backend_is_judged(command, released, backend, expected):
    status, output = command("fixtures", "verify", released, "--backend", backend)
    assert status == expected, output


def test_a_full_disk_destroys_nothing(command):
    arguments = "fixtures", "generate", "a", "--case", "swiglu T=64 F=64"
    assert command(*arguments)[0] == 0
    before = contents("a")

    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    program = Path(__file__).parents[2] / "build/bin/kernvet"
    done = subprocess.run(
        [program, *arguments], preexec_fn=limit_file_size, capture_output=True, text=True
    )
    assert done.returncode == 2
    assert "File too large" in done.stderr
    assert contents("a") == before


def test_runs_at_the_same_time_all_stay_listed(root):
    def start(run):
        cases = [f"--case=swiglu T=2 F=3 data={10 * run + i}" for i in range(10)]
        return subprocess.Popen([root / "build/bin/kernvet", "fixtures", "generate", "a", *cases])

    assert [run.wait() for run in list(map(start, range(8)))] == [0] * 8
    assert len(listed("a")) == 80
    assert {entry["file"] for entry in listed("a")} | {"manifest.json"} == contents("a").keys()
