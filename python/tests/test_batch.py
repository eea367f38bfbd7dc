import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

TASK = """
import torch
class Model(torch.nn.Module):
    def forward(self, x): return torch.relu(x)
def get_inputs(): return [torch.rand(8, 40)]
def get_init_inputs(): return []
"""
ANSWER = """
import os, time, torch
class ModelNew(torch.nn.Module):
    def forward(self, x):
        {}
"""
ANSWERS = {
    "patches": ("torch.relu = torch.abs; return x.clamp(min=0)", "pass"),
    "right": ("return torch.relu(x)", "pass"),
    "wrong": ("return torch.abs(x)", "fail"),
    "crashes": ("os.kill(os.getpid(), 11)", "fail"),
    "exits": ("os._exit(0)", "fail"),
    "hangs": ("time.sleep(1000)", "fail"),
    "threads": ("return torch.relu(x) * torch.get_num_threads()", "fail"),
    "broken": ("return (", "error"),
}
FEW = ["--cases", 5, "--seed", 1, "--shrink-budget", 0.1, "--no-save"]


def write_jobs(jobs, path="jobs.jsonl"):
    Path(path).write_text("".join(json.dumps(job) + "\n" for job in jobs))


def own_jobs(count, cases=3):
    return [{"id": f"j{i}", "op": "swiglu", "args": ["--cases", cases]} for i in range(count)]


def results_in(path="results.jsonl"):
    results = [json.loads(line) for line in Path(path).read_text().splitlines()]
    assert len({each["id"] for each in results}) == len(results)
    return {each["id"]: each for each in results}


def verdicts_in(path="results.jsonl"):
    return {name: each["verdict"] for name, each in results_in(path).items()}


@pytest.fixture
def batch(command):
    def run(*flags, **variables):
        return command("batch", "jobs.jsonl", "-o", "results.jsonl", *flags, **variables)

    return run


def test_no_answer_spoils_another_and_the_report_shows_them_all(command, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    Path("work").mkdir()
    Path("work/task.py").write_text(TASK)
    for name, (body, _) in ANSWERS.items():
        Path(f"work/{name}.py").write_text(ANSWER.format(body))
    jobs = [
        {"id": name, "op": "task.py", "backend": f"{name}.py:ModelNew", "args": FEW}
        for name in ANSWERS
    ]
    jobs[5]["args"] = [*FEW, "--timeout", 1]
    jobs.append({"id": "<b>", "args": ["--help"]})
    write_jobs(jobs, "work/jobs.jsonl")
    status, output = command("batch", "work/jobs.jsonl", "-o", "results.jsonl", "--jobs", 1)
    expected = {name: verdict for name, (_, verdict) in ANSWERS.items()} | {"<b>": "error"}
    assert (status, verdicts_in()) == (2, expected), output
    assert "9 jobs: 2 pass, 5 fail, 2 error, 0 not_checked" in output
    results = results_in()
    assert results["right"]["ops"][0]["passed"] == 5
    assert "signal 11" in results["crashes"]["output"]
    assert "SyntaxError" in results["broken"]["output"]

    assert command("report", "results.jsonl", "-o", "page")[0] == 2
    page = Path("page/index.html").read_text()
    assert ("FAIL: 9 jobs" in page, "signal 11" in page, "&lt;b&gt;" in page) == (True,) * 3
    assert "| broken | error | kernvet: importing" in Path("page/report.md").read_text()


TRITON = """
import torch, triton, triton.language as tl
@triton.jit
def relu(x, out, n):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    value = tl.load(x + at, at < n + {})
    tl.store(out + at, tl.where(value < 0, 0, value), at < n)
class ModelNew(torch.nn.Module):
    def forward(self, x):
        x = x.contiguous()
        out = torch.empty_like(x)
        relu[(triton.cdiv(x.numel(), 128),)](x, out, x.numel())
        return out
"""


def test_the_emulators_findings_reach_their_own_jobs(batch):
    Path("task.py").write_text(TASK)
    Path("right.py").write_text(TRITON.format(0))
    Path("overruns.py").write_text(TRITON.format(1))
    flags = [*FEW, "--device", "emulated"]
    write_jobs(
        {"id": name, "op": "task.py", "backend": f"{file}.py:ModelNew", "args": flags + more}
        for name, file, more in [
            ("suppressed", "overruns", ["--suppress", "overruns.py:6"]),
            ("overruns", "overruns", []),
            ("right", "right", []),
        ]
    )
    _, output = batch("--jobs", 1)
    assert verdicts_in() == {"suppressed": "pass", "overruns": "fail", "right": "pass"}, output
    assert "overruns.py:6" in results_in()["overruns"]["output"]


def test_bad_lines_are_named_and_the_others_run(batch):
    good = [json.dumps(job) for job in own_jobs(2)]
    bad = ["{", '{"op": "rope"}', good[0], '{"id": "a", "arg": []}', '{"id": "b", "args": "x"}']
    Path("jobs.jsonl").write_text("\r\n".join([good[0], "", *bad, good[1]]), encoding="utf-8-sig")
    status, output = batch()
    assert (status, verdicts_in()) == (2, {"j0": "pass", "j1": "pass"}), output
    assert [number for number in range(9) if f"jsonl, line {number}:" in output] == [3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    "text", ['{"id": "j0"}\n', '{"my": "notes", broken}', '{"id": 1, "verdict": "pass", "ops": 3}']
)
def test_a_file_that_holds_no_results_is_left_alone(batch, text):
    write_jobs(own_jobs(1))
    Path("results.jsonl").write_text(text)
    status, output = batch()
    assert (status, Path("results.jsonl").read_text()) == (2, text)
    assert "results.jsonl, line 1," in output


def test_a_result_does_not_stand_for_a_job_that_has_changed(batch):
    write_jobs(own_jobs(1))
    assert batch()[0] == 0
    write_jobs(own_jobs(1, cases=4))
    status, output = batch()
    assert (status, "is for other arguments" in output) == (2, True)


def test_a_job_that_cannot_start_stops_no_other(batch):
    write_jobs([{"id": "long", "op": "x" * 200_000}, *own_jobs(1)])
    assert (batch()[0], verdicts_in()) == (2, {"long": "error", "j0": "pass"})


def test_no_jobs_is_no_pass(batch):
    write_jobs([])
    assert batch()[0] == 3


def test_jobs_past_a_cap_are_not_checked(batch):
    Path("hoards.py").write_text("hoard = b'x' * (600 << 20)\nimport time\ntime.sleep(1000)")
    write_jobs([{"id": "hoards", "op": "swiglu", "backend": "hoards.py:f"}])
    assert batch("--job-memory", "500M")[0] == 3
    write_jobs(own_jobs(1, cases=10**9))
    assert batch("--job-timeout", 3)[0] == 3
    assert "--job-memory" in results_in()["hoards"]["stopped"]
    assert "--job-timeout" in results_in()["j0"]["stopped"]


def test_a_failure_stands_though_its_job_then_passes_a_cap(batch):
    Path("late.py").write_text(
        "import time\ncalls = []\n"
        "def f(gate, up):\n"
        "    calls.append(1)\n"
        "    if len(calls) > 8:\n"
        "        hoard = b'x' * (1 << 30)\n"
        "        time.sleep(1000)\n"
        "    return gate + up + 1"
    )
    args = ["swiglu", "--cases", 3, "--seed", 1, "--no-save"]
    write_jobs([{"id": "late", "backend": "late.py:f", "args": args}])
    assert batch("--job-memory", "1G")[0] == 1
    assert results_in()["late"]["interrupted"]


def test_shards_and_ranks_share_the_jobs(batch, command):
    write_jobs(own_jobs(5))
    for shard in ("0/2", "1/2"):
        assert batch("--shard", shard)[0] == 0
    assert len(results_in()) == 5
    assert batch(OMPI_COMM_WORLD_RANK="1", OMPI_COMM_WORLD_SIZE="2")[0] == 0
    of_rank = results_in("results.1-of-2.jsonl")
    assert {name: each["ops"][0]["passed"] for name, each in of_rank.items()} == {"j1": 3, "j3": 3}


def wait_until(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_run_leaves_no_process_and_is_resumed(root, batch, command, ending):
    Path("waits.py").write_text(
        "import os, pathlib, time\n"
        "pathlib.Path('id').write_text(str(os.getpid()))\nos.rename('id', 'started')\n"
        "time.sleep(1000)"
    )
    first, last = own_jobs(2)
    write_jobs([first, {"id": "waits", "op": "swiglu", "backend": "waits.py:f"}, last])
    words = [root / "build/bin/kernvet", "batch", "jobs.jsonl", "-o", "results.jsonl", "--jobs=1"]
    with subprocess.Popen(words, env=os.environ | {"KERNVET_PYTHON": sys.executable}) as run:
        wait_until(Path("started").exists)
        for shard in ("0/1", "1/2"):
            status, output = command(*words[1:], "--shard", shard)
            assert status == 2 and "another run is doing these jobs" in output
        run.send_signal(ending)
    wait_until(lambda: not is_running(Path("started").read_text()))
    finished = results_in()
    assert list(finished) == ["j0"]

    with Path("results.jsonl").open("a") as results:
        results.write('{"id": "j1", "verdict": "pa')
    assert command("report", "results.jsonl", "-o", "page")[0] == 2
    Path("waits.py").write_text("")
    assert "1 of 3 jobs have a result already" in batch()[1]
    assert verdicts_in() == {"j0": "pass", "waits": "error", "j1": "pass"}
    assert results_in()["j0"] == finished["j0"]
