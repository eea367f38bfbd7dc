"""The plug-in, in a user's own pytest run."""

from pathlib import Path

import pytest

import kernvet

USERS_TESTS = """
import kernvet

@kernvet.declare(arrays="numpy", dtypes=["f32"])
def right(x, weight):
    return x @ weight.T

@kernvet.declare(arrays="numpy", dtypes=["f32"])
def wrong(x, weight):
    return x @ weight.T + 1

def test_the_options_are_defaults():
    report = kernvet.assert_kernel("linear", right)
    assert (report.passed, "seed 0\\n" in report.text) == (7, True)

def test_a_checks_own_settings_win():
    report = kernvet.assert_kernel("linear", right, cases=3, seed=5)
    assert (report.passed, "seed 5\\n" in report.text) == (3, True)
    assert kernvet.assert_kernel("linear", right, case="linear dtype=f32 K=3").passed == 1
    assert not kernvet.check("linear", wrong, save_dir="kernvet-failures", shrink_budget=0)

def test_a_wrong_kernel():
    kernvet.assert_kernel("linear", wrong, shrink_budget=0)
"""


@pytest.fixture
def users_pytest(python, monkeypatch):
    monkeypatch.delenv("KERNVET_SAVE_DIR", raising=False)
    Path("test_mine.py").write_text(USERS_TESTS)
    return lambda *flags: python("-m", "pytest", "-p", "pytest_kernvet", "test_mine.py", *flags)


@pytest.mark.parametrize(
    ("flags", "folder"),
    [
        ([], ".pytest_cache/d/kernvet"),
        pytest.param(["-n", "2"], ".pytest_cache/d/kernvet", marks=pytest.mark.full),
        (["-p", "no:cacheprovider", "--basetemp=scratch"], "scratch"),
    ],
)
def test_options_reach_each_check_and_failures_are_saved(users_pytest, flags, folder):
    status, output = users_pytest("--kernvet-seed=0", "--kernvet-cases=7", *flags)
    assert (status, "1 failed, 2 passed" in output) == (1, True), output
    (saved,) = Path(folder).glob("*.safetensors")
    assert str(saved) in output
    assert kernvet.load_case(saved).op == "linear"
    assert len(list(Path("kernvet-failures").iterdir())) == 1


def test_bad_numbers_are_named(users_pytest, monkeypatch):
    status, output = users_pytest("--kernvet-cases=-3")
    assert (status, "--kernvet-cases: invalid" in output) == (4, True), output
    monkeypatch.setenv("KERNVET_SEED", "soon")
    with pytest.raises(ValueError, match="KERNVET_SEED is 'soon'"):
        kernvet.check("linear", lambda x, weight: x @ weight.T, arrays="numpy")


@pytest.mark.full
def test_the_example_for_ci_passes(python, root):
    example = root / "examples/test_triton_kernels.py"
    flags = ["-p", "pytest_kernvet", "-p", "no:cacheprovider", "--kernvet-seed=1"]
    status, output = python("-m", "pytest", example, *flags, "--kernvet-cases=2")
    assert (status, "2 passed" in output) == (0, True), output
