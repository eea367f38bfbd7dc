import json
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

CHECK = "check", "rmsnorm", "rope", "--cases", "41", "--seed", "5"


def totals(ops):
    keys = "op", "passed", "skipped", "weak", "worst_ratio", "resolution"
    return [[op[key] for key in keys] for op in ops]


def read(path):
    return json.loads(Path(path).read_text())


def assert_union_is_whole(command, parts):
    assert command(*CHECK, "--json", "whole.json")[0] == 0
    assert command("report", "-o", "r", *parts)[0] == 0
    assert totals(read("r/report.json")["checks"]) == totals(read("whole.json")["ops"])


def test_shards_add_up_and_a_missing_one_is_named(command):
    parts = [f"{i}.json" for i in range(3)]
    for i, part in enumerate(parts):
        assert command(*CHECK, "--shard", f"{i}/3", "--json", part)[0] == 0
    assert_union_is_whole(command, parts)
    status, output = command("report", "-o", "r", "0.json", "2.json")
    assert status == 3
    assert "missing shard 1/3" in output
    assert "both shard 0/3" in command("report", "-o", "r", "0.json", "0.json")[1]
    command("check", "rope", "--cases", 9, "--shard", "1/3", "--json", "1.json")
    assert "not shards of one run" in command("report", "-o", "r", *parts)[1]


@pytest.mark.full
def test_mpirun_gives_each_rank_its_shard(command):
    launcher = "mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "3"
    subprocess.run(
        [*launcher, sys.executable, "-m", "kernvet", *CHECK, "--json", "a.json"], check=True
    )
    assert_union_is_whole(command, [f"a.{i}-of-3.json" for i in range(3)])


def test_srun_shards_and_a_batch_script_does_not(command, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "1")
    monkeypatch.setenv("SLURM_NTASKS", "4")
    assert "shard" not in command(*CHECK)[1]
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    assert "shard 1/4" in command(*CHECK)[1]


def test_the_shell_of_srun_runs_every_case(command, root, monkeypatch):
    step = {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 8, "PMI_RANK": 0, "PMI_SIZE": 8}
    for name, value in (step | {"SLURM_PTY_PORT": 4242}).items():
        monkeypatch.setenv(name, str(value))
    assert command(*CHECK, "--json", "a.json")[0] == 0
    assert [op["passed"] for op in read("a.json")["ops"]] == [41, 41]

    # srun and mpirun still divide what they start from that shell.
    task = "sh", "-c", 'SLURM_TASK_PID=$$ exec "$@"', "-", root / "build/bin/kernvet", *CHECK
    assert "shard 0/8" in subprocess.check_output(task, text=True)
    monkeypatch.setenv("MPI_LOCALRANKID", "0")
    assert "shard 0/8" in command(*CHECK)[1]


def test_each_shard_has_its_own_junit_names(command):
    names = []
    for shard in ([], ["--shard=0/2"], ["--shard=1/2"]):
        assert command("check", "rope", "--cases", 8, *shard, "--junit", "a.xml")[0] == 0
        names += [case.get("name") for case in ElementTree.parse("a.xml").iter("testcase")]
    assert names == ["rope", "rope (shard 0/2)", "rope (shard 1/2)"]


@pytest.mark.parametrize("shard", ["3/3", "1", "-1/2", "a/b", "0/0"])
def test_a_bad_shard_is_refused(command, shard):
    status, output = command("check", f"--shard={shard}")
    assert status == 2
    assert "expected I/N" in output


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_writes_what_it_found(command, how):
    ops = "swiglu", "attention", "linear", "grouped_matmul"  # the signal comes after the first
    arguments = "check", *ops, "--small", "--cases", "200", "--json", "a.json"
    with subprocess.Popen(
        [sys.executable, "-m", "kernvet", *arguments], stdout=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stdout if line.startswith("PASS swiglu"))
        process.send_signal(how)
        process.communicate()
    assert process.returncode == 130
    assert read("a.json")["ops"][0]["passed"] == 200
    status, output = command("report", "-o", "r", "a.json")
    assert status == 3
    assert "was interrupted" in output
