"""PyTorch's own ops, and torch.compile, under `kernvet emulate`."""

import json
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture
def emulate(command):
    """Runs Python on an emulated H100. Returns the run's record, and all that it printed."""

    def run(*words, **variables):
        options = ("--gpu", "sm_90", "--json", "run.json")
        _, output = command("emulate", *options, "--", sys.executable, *words, **variables)
        return json.loads(Path("run.json").read_text()), output

    return run


def test_ops_behave_as_on_a_gpu_and_reach_none_of_pytorchs_kernels(emulate):
    options = ("-q", "--noconftest", "-p", "no:cacheprovider")
    run, output = emulate("-m", "pytest", *options, HERE / "aten_on_device.py")
    assert (run["command_status"], run["launches"]) == (0, 0), output
    named = [gap["message"].split()[5] for gap in run["lacking"]]
    assert named == ["aten::batch_norm_stats", "aten::_fft_r2c"]
    assert "overrid" not in output.lower()


def test_a_missing_compiler_is_a_gap_once_the_gpu_is_used(emulate, tmp_path):
    program = "import torch; print(torch.ones(2).sum()); torch.ones(2, device='cuda')"
    run, output = emulate("-c", program, CXX="no-such-compiler", KERNVET_CACHE=str(tmp_path))
    assert "tensor(2.)" in output and run["status"] == 3
    [gap] = run["lacking"]
    assert "no-such-compiler was not found" in gap["message"]


@pytest.mark.full
def test_inductor_tunes_without_timing(emulate, tmp_path):
    program = """if True:
        import torch
        x = torch.randn(8, 3000, device="cuda")
        tuned = torch.compile(torch.sin, options={"max_autotune": True})
        torch.testing.assert_close(tuned(x), x.sin())
    """
    run, output = emulate("-c", program, TORCHINDUCTOR_CACHE_DIR=str(tmp_path))
    assert (run["status"], run["notes"]) == (0, []), output
    assert 2 < run["launches"] < 10  # each candidate once, and then the one that was chosen


@pytest.mark.full
def test_a_compiled_model_gives_its_eager_logits_and_gradients(emulate):
    run, output = emulate(HERE / "compiled_model.py")
    assert (run["status"], run["notes"]) == (0, []), output
    assert run["launches"] > 20
