"""The parts of bench/mutants and bench/field on which their figures rest."""

import collections
import importlib
import sys

import pytest

SOURCE = """
def kernel(x, out, x_stride, out_stride, count):  # é
    i = tl.program_id(0)
    wide = tl.load(x + i * x_stride,
                   mask=i < count, other=0).to(tl.float32)
    tl.debug_barrier()
    tl.store(out, wide)

def launcher(count):
    return count + 1
"""


@pytest.fixture(autouse=True)
def bench(root, monkeypatch):
    monkeypatch.syspath_prepend(root / "bench")


def test_each_rule_changes_one_place_and_moves_no_line():
    from mutants.rules import mutants_of

    changes = collections.defaultdict(list)
    for mutant in mutants_of(SOURCE, "kernel"):
        changes[mutant.rule].append(mutant.after)
        compile(mutant.source, "mutant", "exec")
        assert mutant.after in mutant.source
        assert mutant.source.splitlines()[6:] == SOURCE.splitlines()[6:]
    assert changes == {
        "swapped_index": ["tl.program_id(1)"],
        "dropped_mask": ["tl.load(x + i * x_stride)"],
        "narrower_type": ["tl.float16"],
        "swapped_operator": ["x - i * x_stride", "i + x_stride"],
        "bound_off_by_one": ["i <= count", "i < count - 1"],
        "swapped_stride": ["out_stride"],
        "dropped_barrier": ["pass"],
    }


def test_a_mutant_is_imported_in_the_place_of_its_module(tmp_path, monkeypatch):
    from mutants.install import install

    (tmp_path / "to_mutate.py").write_text("value = 'original'")
    (tmp_path / "mutant.py").write_text("value = 'mutant'")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    install("to_mutate", str(tmp_path / "mutant.py"))
    assert importlib.import_module("to_mutate").value == "mutant"


def test_a_mutant_that_is_no_program_does_not_count_as_caught():
    from mutants.__main__ import outcome_of

    assert outcome_of({"verdict": "fail", "output": "CompilationError: at 3"}) == "does not compile"
    assert outcome_of({"verdict": "fail", "output": "FAIL softmax"}) == "caught"
    assert outcome_of({"verdict": "not_checked", "output": ""}) == "no verdict"


@pytest.mark.parametrize("library", ["gems", "liger", "fla_ops", "mamba", "vllm_ops", "sglang_ops"])
def test_a_librarys_checks_are_declared_without_importing_it(library):
    module = importlib.import_module(f"field.{library}")
    assert module.TABLE.ops and set(getattr(module, "MUTATED", [])) <= set(module.TABLE.ops)
