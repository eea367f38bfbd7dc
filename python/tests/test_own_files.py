"""Ops that are named by a file: FILE.py:OP, KernelBench tasks, and definitions."""

import json
import runpy
import shlex
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import kernvet

pytestmark = pytest.mark.usefixtures("one_torch_thread")

OPS = """
import kernvet, torch
open("was_run", "w").close()

@kernvet.op(x="T E", w="E")
def scaled(x, w):
    return torch.tanh(x * w)

def wrong(x, w):
    return torch.tanh(x * w.abs())

@kernvet.op(x="T")
def broken(x):
    return x + undefined
"""

TASK = """
import torch

class Model(torch.nn.Module):
    def __init__(self, width, bias_shape):
        super().__init__()
        self.linear = torch.nn.Linear(width, width)
        self.norm = torch.nn.BatchNorm1d(width)
        self.bias = torch.nn.Parameter(torch.randn(bias_shape))

    def forward(self, x, gain):
        return self.norm(self.linear(x.relu())) * gain + self.bias

batch_size = 2**20
width = 2**14
bias_shape = (1, width)

def get_inputs():
    return [torch.rand(batch_size, width), 0.5]

def get_init_inputs():
    return [width, bias_shape]
"""

ANSWERS = """
import torch

class ModelNew(torch.nn.Module):
    def __init__(self, width, bias_shape):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.empty(bias_shape))
        self.w = torch.nn.Parameter(torch.empty(width, width))
        self.b = torch.nn.Parameter(torch.empty(width))
        self.norm = torch.nn.BatchNorm1d(width)

    def forward(self, x, gain):
        return self.norm(x.relu() @ self.w.T + self.b) * gain + self.bias

class NoRelu(ModelNew):
    def forward(self, x, gain):
        return self.norm(x @ self.w.T + self.b) * gain + self.bias

class NoNormWeights(ModelNew):
    def forward(self, x, gain):
        y = x.relu() @ self.w.T + self.b
        return torch.nn.functional.batch_norm(y, None, None, training=True) * gain + self.bias
"""

DEFINITION = {
    "name": "gather_rows",
    "axes": {
        "rows": {"type": "var"},
        "picked": {"type": "var"},
        "half": {"type": "const", "value": 4},
        "width": {"type": "expr", "expression": "2 * half"},
    },
    "inputs": {
        "table": {"shape": ["rows", "width"], "dtype": "bfloat16"},
        "ids": {"shape": ["picked"], "dtype": "int32"},
        "scale": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"output": {"shape": ["picked", "width"], "dtype": "bfloat16"}},
    "reference": "import torch\n\ndef run(table, ids, scale):\n"
    "    return table[ids.long()].float() * scale\n\n"
    "def draw(axes, device):\n"
    "    return {'ids': torch.randint(axes['rows'], [axes['picked']])}\n",
    "custom_inputs_entrypoint": "draw",
}
QUICK = {"cases": 10, "seed": 1, "save_dir": None, "shrink_budget": 0.3}
SMALL_TASK = {"batch_size": 6, "width": 5}


def write(name, text):
    Path(name).write_text(text)
    return name


def workload(ids, rows=9, picked=3):
    inputs = {"table": {"type": "random"}, "ids": ids, "scale": {"type": "scalar", "value": 0.3}}
    return {"uuid": "a", "axes": {"rows": rows, "picked": picked}, "inputs": inputs}


def gather(rows, places, by):
    return (rows.float()[places.long()] * by).bfloat16()


def test_a_failure_replays_and_its_file_runs_no_code_unasked(command):
    write("ops.py", OPS)
    status, text = command("check", "ops.py:scaled", "--backend=ops.py:wrong", "--shrink-budget=1")
    assert status == 1, text
    replay = shlex.split(text.partition("replay: kernvet ")[2].splitlines()[0])
    assert command(*replay)[0] == 1
    saved = next(Path("kernvet-failures").iterdir())
    Path("was_run").unlink()
    status, text = command("verify", saved)
    assert status == 2 and "--op FILE.py:OP" in text and not Path("was_run").exists()
    assert command("verify", "--op", "ops.py:scaled", saved)[0] == 1


def test_an_error_of_the_reference_exits_2(command):
    status, text = command("check", write("ops.py", OPS) + ":broken", "--backend=ops.py:wrong")
    assert status == 2 and "the reference broken failed, not the kernel" in text
    assert "x + undefined" in text and "FAIL" not in text


@pytest.mark.full
def test_fixtures_hold_answers_and_allowances(command):
    op = write("ops.py", OPS) + ":scaled"
    status, text = command("fixtures", "generate", "golden", op, "--dtype=bf16")
    assert status == 0, text
    case = kernvet.load_case(next(Path("golden").rglob("*plain*.safetensors")), arrays="torch")
    exact = torch.tanh(case["x"].double() * case["w"].double())
    assert torch.equal(case["out"], exact)
    assert ((torch.tanh(case["x"] * case["w"]) - exact).abs() <= case["allowance_out"]).all()
    assert case["allowance_out"].max() < 0.02
    assert command("fixtures", "verify", "golden", op, "--backend=ops.py:wrong")[0] == 1


@pytest.mark.full
def test_a_task_too_large_is_refused_with_sizes_that_work(command):
    arguments = "check", write("task.py", TASK), "--backend", write("a.py", ANSWERS) + ":ModelNew"
    status, text = command(*arguments)
    assert status == 3 and "GB" in text, text
    flags = text.partition("as with ")[2].splitlines()[0].split()
    status, text = command(*arguments, *flags, "--cases=4")
    assert status == 0 and "judged: out; in f32\n" in text, text


def test_a_task_gets_negative_inputs_and_weights_that_are_not_all_ones():
    answers = runpy.run_path(write("a.py", ANSWERS))
    task = write("task.py", TASK)
    for name in ("NoRelu", "NoNormWeights"):
        report = kernvet.check(task, answers[name], fixed=SMALL_TASK, **QUICK)
        assert report.findings[0].kind == "value", report
    asked = kernvet.check(task, answers["ModelNew"], fixed=SMALL_TASK | {"backward": True}, **QUICK)
    assert asked.ok and "d_linear_weight" in asked.judged, asked


def test_a_definitions_axes_vary_and_its_workloads_run():
    write("d.json", json.dumps(DEFINITION))
    write("w.jsonl", json.dumps(workload({"type": "custom"}, rows=777)) + "\n")
    seen = set()

    def kernel(table, ids, scale, output):
        seen.add((len(table), scale))
        output.copy_(gather(table, ids, scale))

    report = kernvet.check("d.json", kernel, workload="w.jsonl", seed=1, save_dir=None)
    assert report.ok and report.judged == ("output",), report
    assert (777, 0.3) in seen and len(seen) > 10
    ignores_signs = lambda a, b, c: gather(a.abs(), b, c)  # noqa: E731
    assert not kernvet.check("d.json", ignores_signs, workload="w.jsonl", **QUICK).ok


def test_a_definitions_constant_axes_change_only_on_request():
    write("d.json", json.dumps(DEFINITION))
    widths = set()

    def kernel(table, ids, scale):
        widths.add(table.shape[1])
        return gather(table, ids, scale) * (table.shape[1] == 8)

    assert kernvet.check("d.json", kernel, **QUICK).ok and widths == {8}
    report = kernvet.check("d.json", kernel, fixed={"half": 3}, **QUICK)
    assert not report.ok and widths == {8, 6} and "half=3" in report.case
    assert kernvet.check("d.json", gather, case=report.case, save_dir=None).ok


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_workload_reads_stored_tensors(encoding):
    Path("blob").mkdir()
    Path("workloads").mkdir()
    save_file({"i": torch.tensor([8, 0, 8], dtype=torch.int32)}, "blob/ids.safetensors")
    stored = {"type": "safetensors", "path": "./blob/ids.safetensors", "tensor_key": "i"}
    trace = {"definition": "gather_rows", "workload": workload(stored)}
    Path("d.json").write_text(json.dumps(DEFINITION), encoding)
    Path("workloads/w.jsonl").write_text(json.dumps(trace) + "\n\n", encoding, newline="\r\n")

    def kernel(table, ids, scale):
        assert ids.tolist() == [8, 0, 8] and len(table) == 9
        return gather(table, ids, scale)

    assert kernvet.check("d.json", kernel, workload="workloads/w.jsonl", **QUICK).ok


@pytest.mark.parametrize(
    ("changes", "line", "message"),
    [
        ({"axes": {}}, "", "no axis rows"),
        ({"reference": "def other(): pass"}, "", "no function run"),
        ({"axes": {"n": {"type": "const", "value": float("inf")}}}, "", "no valid definition"),
        ({}, "[" * 100_000, "w.jsonl:1 is no workload: RecursionError"),
        ({}, "{", "w.jsonl:1 is no workload"),
        ({}, '{"axes": {"rows": 1}}', "the axis picked is None"),
        (
            {},
            json.dumps(workload({"type": "safetensors", "path": "x", "tensor_key": "i"})),
            "no file x",
        ),
    ],
    ids=lambda each: str(each)[:20],
)
def test_a_bad_definition_or_workload_says_why(changes, line, message):
    write("d.json", json.dumps(DEFINITION | changes))
    with pytest.raises(ValueError, match=message):
        kernvet.check("d.json", gather, workload=write("w.jsonl", line), **QUICK)


def small_definition(shape, scalars, returned):
    inputs = {"x": {"shape": shape, "dtype": "float32"}}
    inputs |= {name: {"shape": None, "dtype": dtype} for name, dtype in scalars.items()}
    definition = {
        "name": "small",
        "axes": {"rows": {"type": "var"}, "h": {"type": "const", "value": 10}},
        "inputs": inputs,
        "outputs": {"y": {"shape": shape, "dtype": "float32"}},
        "reference": f"def run({', '.join(inputs)}):\n    return {returned}\n",
    }
    return write("small.json", json.dumps(definition))


def test_a_definitions_scalars_vary():
    scalars = {"steps": "int32", "negate": "bool", "gain": "float32"}
    op = small_definition(["rows", "h"], scalars, "(-x if negate else x) * gain / steps")
    settings = {"cases": 30, "seed": 1, "save_dir": None, "shrink_budget": 0}

    def sound(x, steps, negate, gain):
        return (-x if negate else x) * gain / steps

    assert kernvet.check(op, sound, **settings).ok
    for assumed in ({"steps": 1}, {"negate": True}, {"gain": 0.5}):

        def wrong(x, steps, negate, gain, assumed=assumed):
            return sound(x, **{"steps": steps, "negate": negate, "gain": gain} | assumed)

        assert kernvet.check(op, wrong, **settings).failed == 1, assumed


def test_a_definitions_axes_divide_truly():
    op, shapes = (
        small_definition(["rows / 2", "h / 4 * 2", "h * 0.5", "-(-h // 4)"], {}, "x + 1"),
        [],
    )
    report = kernvet.check(op, lambda x: shapes.append(x.shape) or x + 1, cases=8, seed=1)
    assert report.ok and {shape[1:] for shape in shapes} == {(5, 5, 3)}, report


def test_a_kernels_sizes_need_not_be_those_of_an_op_that_it_fits_by_chance(command):
    declared = "@kernvet.declare(sizes={'E': [8]})\ndef right(x, w): return torch.tanh(x * w)\n"
    Path("ops.py").write_text(OPS + declared)
    status, output = command("check", "ops.py:scaled", "--backend", "ops.py:right", "--cases", 5)
    assert status == 0 and "E=8\n" in output, output
