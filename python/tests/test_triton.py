"""Triton kernels on the emulated GPU."""

import inspect
import runpy
from pathlib import Path

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

import kernvet

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.filterwarnings("ignore:TRITON_DEFAULT_FP_FUSION")
# Few sizes, since Triton compiles again for many of them.
FEW = {"device": "emulated", "dtypes": ["bf16"], "cases": 12, "seed": 1, "strides": False}


@triton.jit(do_not_specialize=["count"])
def gated(gate, up, out, count, fault: tl.constexpr, block: tl.constexpr = 128):
    places = tl.program_id(0) * block + tl.arange(0, block)
    inside = places < count
    if fault == "load":
        g = tl.load(gate + places).to(tl.float32)
    else:
        g = tl.load(gate + places, inside).to(tl.float32)
    result = g * tl.sigmoid(g) * tl.load(up + places, inside).to(tl.float32)
    if fault == "lacking":
        result += (
            tl.inline_asm_elementwise("mov.u32 $0, %clock;", "=r", [], tl.int32, False, 1) * 0.0
        )
    if fault == "wide" and block == 256:
        result *= 1.5
    if fault == "adds":
        result += tl.load(out + places, inside)
    if fault == "store":
        tl.store(out + places, result)
    else:
        tl.store(out + places, result, inside)


def swiglu_with(fault, kernel=gated):
    def swiglu(gate, up):
        out, count = torch.zeros_like(gate), gate.numel()
        kernel[lambda meta: (triton.cdiv(count, meta["block"]),)](gate, up, out, count, fault)
        return out

    return swiglu


def check_swiglu(function, **settings):
    return kernvet.check("swiglu", function, backward=False, **FEW | settings)


def place_of(kernel, text):
    lines, first = inspect.getsourcelines(kernel.fn)
    return f"test_triton.py:{first + next(i for i, line in enumerate(lines) if text in line)}:"


def test_a_sound_kernel_passes_and_is_counted():
    report = check_swiglu(swiglu_with(""), counts=True)
    assert report.ok, report
    assert "emulated sm_80" in report.text
    assert f"{report.counts['instructions']} warp instructions" in report.text


@pytest.mark.parametrize(
    ("fault", "line"),
    [("load", "tl.load(gate + places)"), ("store", "tl.store(out + places, result)")],
)
def test_a_missing_mask_is_shrunk_and_traced_to_its_line(fault, line):
    (finding,) = check_swiglu(swiglu_with(fault)).findings
    assert (finding.kind, finding.case) == ("memory", "swiglu dtype=bf16")
    assert "in gated, block 0, thread" in finding.message
    assert place_of(gated, line) in finding.message


@triton.jit(do_not_specialize=["width"])
def add_rows(x, out, width, is_atomic: tl.constexpr):
    columns = tl.arange(0, 32)
    row = tl.load(x + tl.program_id(0) * width + columns, columns < width)
    if is_atomic:
        tl.atomic_add(out + columns, row, columns < width)
    else:
        tl.store(out + columns, tl.load(out + columns, columns < width) + row, columns < width)


@kernvet.op(x="T E")
def column_sums(x):
    return x.sum(0)


@pytest.mark.parametrize("is_atomic", [True, False])
def test_a_missing_atomic_is_traced_to_its_line(is_atomic):
    def kernel(x):
        out = torch.zeros(x.shape[1])
        add_rows[(len(x),)](x, out, x.shape[1], is_atomic)
        return out

    settings = FEW | {"dtypes": ["f32"], "sizes": {"E": range(1, 33)}, "backward": False}
    report = kernvet.check(column_sums, kernel, **settings)
    assert report.ok == is_atomic, report
    if not is_atomic:
        assert report.findings[0].kind == "race"
        assert "T=2" in report.case
        assert place_of(add_rows, "tl.store") in report.text


@triton.jit
def shift(x, step: tl.constexpr, waits: tl.constexpr, block: tl.constexpr):
    places = tl.arange(0, block)
    values = tl.load(x + places + step)
    if waits:
        tl.debug_barrier()
    tl.store(x + places, values + 1)


def test_a_kernel_in_place_races_only_if_it_uses_what_another_warp_writes():
    for seed in (1, 2, 3):
        with kernvet.emulate(seed=seed):
            # With a block of 16, most threads are spare.
            for step, waits, block in (0, False, 16), (1, False, 16), (1, True, 64):
                x = torch.arange(80.0)
                shift[(1,)](x, step, waits, block)
                assert torch.equal(x[:block], torch.arange(block) + step + 1.0)
        with pytest.raises(kernvet.KernelFault, match="a race"), kernvet.emulate(seed=seed):
            shift[(1,)](torch.arange(80.0), 1, False, 64)


def test_a_suppressed_line_is_counted_in_that_check_alone():
    line = place_of(gated, "tl.load(gate + places)").rstrip(":")
    report = check_swiglu(swiglu_with("load"), suppress=[line])
    assert report.ok, report.text
    assert f"suppressed: {report.counts['suppressed']} findings" in report.text
    assert not check_swiglu(swiglu_with("load"), shrink_budget=0.1).ok
    with pytest.raises(ValueError, match="expected FILE:LINE"):
        check_swiglu(swiglu_with("load"), suppress=["test_triton.py"])


def test_no_fallback_passes():
    def forgiving(gate, up):
        try:
            return swiglu_with("load")(gate, up)
        except RuntimeError:
            return torch.nn.functional.silu(gate) * up

    assert check_swiglu(forgiving).findings[0].kind == "memory"


def asserts_cuda(gate, up):
    assert gate.is_cuda


@pytest.mark.parametrize(
    "function",
    [lambda gate, up: torch.nn.functional.silu(gate) * up, lambda gate, up: up + 1, asserts_cuda],
    ids=["right", "wrong", "raises"],
)
def test_a_run_that_launches_nothing_is_not_checked(function):
    report = check_swiglu(function)
    assert (report.ok, report.findings) == (False, ())
    assert "launched no kernel" in report.text
    assert "on CPU tensors" in report.text.splitlines()[0]


def test_a_launcher_that_returns_early_on_its_first_case_fails():
    def kernel(gate, up):
        return torch.zeros_like(up) if gate.shape[-1] == 7 else swiglu_with("")(gate, up)

    replay = FEW | {"cases": None, "seed": None, "case": "swiglu dtype=bf16 F=7"}
    assert check_swiglu(kernel, **replay).findings[0].kind == "value"


def test_an_error_of_our_own_is_not_the_kernels(monkeypatch):
    from kernvet._gpu import arguments

    monkeypatch.delattr(arguments, "_INTEGER_BYTES")
    report = check_swiglu(swiglu_with(""))
    assert (report.findings, "kernvet itself failed" in report.text) == ((), True)


def test_an_instruction_that_we_lack_is_not_the_kernels_fault():
    report = check_swiglu(swiglu_with("lacking"))
    assert (report.ok, report.findings) == (False, ())
    assert "NOT CHECKED" in report.text
    assert place_of(gated, "%clock") in report.text


def tuned(**settings):
    configs = [triton.Config({"block": block}) for block in (128, 256, 64)]
    return triton.autotune(configs, key=[], **settings)(gated)


def test_every_configuration_of_an_autotuner_is_checked():
    report = check_swiglu(swiglu_with("", tuned()))
    assert report.ok, report
    assert "every configuration ran, up to 3" in report.text
    (finding,) = check_swiglu(swiglu_with("wide", tuned())).findings
    assert finding.kind == "value"
    assert "block=256" in finding.message


def test_a_later_configuration_stands_in_if_the_first_does_not_fit():
    def refuse(_):
        raise triton.runtime.OutOfResources(2, 1, "shared memory")

    configs = [triton.Config({"block": 256}, pre_hook=refuse), triton.Config({"block": 128})]
    report = check_swiglu(swiglu_with("", triton.autotune(configs, key=[])(gated)), autotune=1)
    assert report.ok and "cannot run with block=256" in report.text


class TunesByItself(triton.runtime.Autotuner):
    def run(self, *arguments, **keywords):
        self.nargs = dict(zip(self.arg_names, arguments, strict=False))
        config = self.prune_configs(keywords)[0]
        return self.fn.run(*arguments, **keywords, **config.all_kwargs())


class ListsLate(triton.runtime.Autotuner):
    def run(self, *arguments, **keywords):
        self.configs = tuned().configs
        return super().run(*arguments, **keywords)


class TimesItsOwnList(triton.runtime.Autotuner):
    def run(self, *arguments, **keywords):
        config = min(tuned().configs, key=lambda c: self._bench(*arguments, config=c, **keywords))
        return self.fn.run(*arguments, **keywords, **config.all_kwargs())


def check_tuned_by(subclass, kept_configurations):
    tuner = tuned()
    tuner.__class__, tuner.configs = subclass, tuner.configs[:kept_configurations]
    return check_swiglu(swiglu_with("wide", tuner))


@pytest.mark.parametrize(("subclass", "kept"), [(TunesByItself, None), (ListsLate, 1)])
def test_an_autotuner_with_a_run_of_its_own_hides_no_configuration(subclass, kept):
    (finding,) = check_tuned_by(subclass, kept).findings
    assert "block=256" in finding.message


def test_an_autotuner_that_times_its_own_list_is_not_checked():
    report = check_tuned_by(TimesItsOwnList, 1)
    assert (report.ok, report.failed) == (False, 0) and "a list of its own" in report.text


def test_later_cases_run_only_some_of_the_configurations():
    configs = [triton.Config({"block": 128}, num_stages=stages) for stages in range(1, 7)]
    kernel = swiglu_with("", triton.autotune(configs, key=[])(gated))
    report = check_swiglu(kernel, cases=12, sizes={"B": [1], "T": [16], "F": range(16, 200, 16)})
    assert report.ok, report
    assert report.counts["launches"] < 6 * report.passed


def test_tuning_spoils_a_kernel_that_adds_to_its_output():
    assert "after a run for tuning" in check_swiglu(swiglu_with("adds", tuned())).text
    assert check_swiglu(swiglu_with("adds", tuned(reset_to_zero=["out"]))).ok


def remembering(key_of):
    tuner, remembered = tuned(), {}

    def swiglu(gate, up):
        if key_of(gate) not in remembered:
            swiglu_with("", tuner)(gate, up)
            remembered[key_of(gate)] = tuner.best_config.kwargs["block"]
        block, out, count = remembered[key_of(gate)], torch.empty_like(gate), gate.numel()
        gated[(triton.cdiv(count, block),)](gate, up, out, count, "wide", block)
        return out

    return swiglu


def test_a_launcher_that_remembers_its_tuning_hides_no_configuration():
    assert check_swiglu(remembering(lambda x: x.shape), shrink_budget=0).findings
    assert not check_swiglu(remembering(lambda x: None), shrink_budget=0).ok


def test_autotune_limits_the_configurations_and_says_so():
    report = check_swiglu(swiglu_with("wide", tuned()), autotune=1)
    assert report.ok, report
    assert "1 of the 3 configurations of gated ran" in report.text


def test_real_sizes_leave_out_a_batch_axis_that_the_kernel_lacks():
    report = check_swiglu(swiglu_with(""), cases=None, small=False, budget=1, sizes={"B": None})
    assert "overflows 32 bits" in report.text, report


@triton.jit
def product(a, b, out, precision: tl.constexpr):
    places = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    sums = tl.dot(
        tl.load(a + places),
        tl.load(b + places),
        input_precision=precision,
        out_dtype=out.dtype.element_ty,
    )
    tl.store(out + places, sums)


@pytest.mark.parametrize(
    ("gpu", "dtype", "sums"),
    [
        ("sm_80", "float32", "float32"),
        ("sm_80", "float16", "float16"),
        ("sm_80", "int8", "int32"),
        ("sm_89", "float8_e4m3fn", "float32"),
        ("sm_89", "float8_e5m2", "float32"),
    ],
)
def test_tensor_cores_multiply_small_integers_exactly(gpu, dtype, sums):
    a, b = torch.randint(-4, 5, (2, 32, 32), generator=torch.Generator().manual_seed(1)).float()
    out = torch.empty(32, 32, dtype=getattr(torch, sums))
    with kernvet.emulate(gpu) as emulated:
        product[(1,)](a.to(getattr(torch, dtype)), b.to(getattr(torch, dtype)), out, "tf32")
    assert torch.equal(out.float(), a @ b)
    assert emulated.counts["tensor_core_steps"] > 0


@triton.jit
def through_table(pointers, out, scale):
    places = tl.arange(0, 64)
    x = tl.load(tl.load(pointers).to(tl.pointer_type(tl.float32)) + places)
    tl.store(out + places, tl.cumsum(tl.sort(libdevice.erf(x * scale))))


def test_emulate_runs_libdevice_through_a_table_of_pointers_and_raises_faults():
    x, out = torch.linspace(2, -1, 64), torch.empty(64)
    with kernvet.emulate():
        through_table[(1,)](torch.tensor([x.data_ptr()]), out, 0.5)
        torch.testing.assert_close(out, torch.erf(x / 2).sort().values.cumsum(0))
        with pytest.raises(kernvet.KernelFault, match="of out, which has 252") as raised:
            through_table[(1,)](torch.tensor([x.data_ptr()]), torch.empty(63), 0.5)
        assert raised.value.kind == "memory"
        with pytest.raises(kernvet.KernelFault, match="65535"):
            through_table[(1, 65536)](torch.tensor([x.data_ptr()]), out, 0.5)
    assert not any("kernvet" in str(type(each)) for each in vars(triton.runtime.driver).values())


@pytest.mark.full
@pytest.mark.parametrize(
    ("example", "op", "sizes"),
    [
        ("rmsnorm", "rmsnorm", {"E": [5, 2000]}),
        ("matmul", "linear", {"K": [77, 160], "N": 130}),
        ("attention", "attention", {"D": 64, "Dv": 64}),
    ],
)
def test_the_examples_pass(example, op, sizes):
    function = runpy.run_path(str(ROOT / f"examples/triton_{example}.py"))[op]
    kernvet.assert_kernel(op, function, sizes=sizes, **FEW)


@pytest.mark.parametrize(
    ("example", "case"),
    [
        ("rmsnorm", "rmsnorm T=3 E=2000"),
        ("matmul", "linear T=70 K=77 N=130"),
        ("attention", "attention Hq=2 Sq=70 Sk=150 D=64 Dv=64 causal=true"),
    ],
)
def test_each_example_passes_on_one_ragged_case(example, case):
    """Triton compiles again for almost every case of a search, which takes most of its time."""
    op = case.split()[0]
    function = runpy.run_path(str(ROOT / f"examples/triton_{example}.py"))[op]
    kernvet.assert_kernel(op, function, device="emulated", case=f"{case} dtype=bf16")


def test_the_command_line_takes_the_device(command):
    backend = f"{ROOT}/examples/triton_rmsnorm.py:rmsnorm"
    status, output = command(
        "check", "--backend", backend, "--device", "emulated:sm_89", "--cases", 1
    )
    assert status == 0, output
    assert "emulated sm_89" in output


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("rmsnorm", {"E": [96, 1000]}),
        ("layernorm", {"E": 1000}),
        ("swiglu", {"F": [96, 1000]}),
        ("rope", {"D": 64, "H": 3}),
        ("cross_entropy", {"V": [1, 20, 1000]}),
    ],
)
def test_ligers_kernels_pass(name, sizes):
    liger = runpy.run_path(str(ROOT / "python/tests/liger_kernels.py"))
    report = kernvet.assert_kernel(name, liger[name], sizes=sizes, cases=12, seed=1)
    assert any(output.startswith("d_") for output in report.judged)
