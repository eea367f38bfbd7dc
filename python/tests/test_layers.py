"""Includes and links point one way, as docs/contributing.md lays out."""

import re
import subprocess
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# Each folder, and the folders that it may include. It may also include whatever those may.
USES = {
    "support": [],
    "reference/spec": ["support"],
    "reference/numerics": ["reference/spec"],
    "reference/bounds": ["reference/numerics"],
    "reference/ops": ["reference/bounds"],
    "optimized": ["reference/spec"],
    "optimized/cpu/runtime": ["optimized"],
    "optimized/cpu/blocks": ["optimized/cpu/runtime"],
    "optimized/cpu/ops": ["optimized/cpu/blocks"],
    "optimized/cuda/runtime": ["optimized"],
    "optimized/cuda/blocks": ["optimized/cuda/runtime"],
    "optimized/cuda/ops": ["optimized/cuda/blocks"],
    "emulator/ptx": ["support"],
    "emulator/machine": ["emulator/ptx"],
    "emulator/isa": ["emulator/machine"],
    "emulator/runtime": ["emulator/isa"],
    "optimized/cuda/kernels": ["optimized/cuda/blocks"],
    "optimized/cuda/emulated": ["optimized/cuda/runtime", "emulator/runtime"],
    "optimized/cuda/native": ["optimized/cuda/blocks"],
    "fixtures/io": ["reference/spec"],
    "properties/op": ["reference/bounds", "fixtures/io"],
    "properties/judge": ["properties/op"],
    "properties/diagnosis": ["properties/judge"],
    "properties/ops": ["properties/diagnosis", "reference/ops"],
    "properties/registry": ["properties/ops"],
    "properties/worker": ["properties/op"],
    "properties/backends": [
        "properties/worker",
        "properties/ops",
        "optimized/cpu/ops",
        "optimized/cuda/ops",
        "optimized/cuda/emulated",
        "optimized/cuda/native",
    ],
    "properties/draw": ["properties/worker", "properties/registry"],
    "properties/trial": ["properties/draw"],
    "properties/explain": ["properties/trial"],
    "properties/run": ["properties/explain"],
    "properties/faults": ["properties/run"],
    "fixtures/golden": ["properties/worker", "properties/registry"],
    "bench": ["properties/run", "properties/backends"],
    "cli": ["bench", "properties/faults", "fixtures/golden"],
    "python": ["properties/registry", "properties/backends"],
}
# These files and subfolders of an op's folder are part of another library.
JOINS = {
    "cpu": "properties/backends",
    "cuda": "properties/backends",
    "generator": "properties/trial",
    "faults": "properties/faults",
}
# Headers that are generated, public, or beside a file that is compiled where it is installed.
UNLAYERED = ("lists/", "include/kernvet/", "./")
KERNEL_SYMBOL = re.compile(r"\b(kernvet::(cpu|cuda)|hwy)::")


def folder_of(path):
    if Path(path).is_relative_to("properties/ops"):
        return JOINS.get(Path(Path(path).parts[3]).stem, "properties/ops")
    return max((each for each in USES if Path(path).is_relative_to(each)), key=len, default=None)


def visible_from(folder):
    return {folder}.union(*map(visible_from, USES[folder]))


def includes():
    for folder in {name.split("/")[0] for name in USES}:
        for file in (ROOT / folder).rglob("*"):
            if file.suffix in (".h", ".cpp", ".cu", ".cuh") and "test" not in file.stem.split("_"):
                for header in re.findall(r'#include "(.+)"', file.read_text()):
                    yield file.relative_to(ROOT), header


def symbols(library, which):
    (archive,) = (ROOT / "build").rglob(f"libkernvet_{library}.a")
    command = ["nm", "--demangle", "--extern-only", "--format=just-symbols", which, archive]
    return set(subprocess.check_output(command, text=True).splitlines())


def test_the_folders_form_no_cycle():
    assert set(TopologicalSorter(USES).static_order()) == set(USES)


def test_includes_point_one_way():
    ours = [(file, header) for file, header in includes() if not header.startswith(UNLAYERED)]
    assert len(ours) > 500
    assert [
        f"{file} includes {header}"
        for file, header in ours
        if not (ROOT / header).exists() or folder_of(header) not in visible_from(folder_of(file))
    ] == []


def test_the_reference_and_the_kernels_share_only_the_specs():
    kernels = visible_from("optimized/cpu/ops") | visible_from("optimized/cuda/ops")
    kernels |= visible_from("optimized/cuda/native") | visible_from("optimized/cuda/kernels")
    assert kernels & visible_from("reference/ops") == {"support", "reference/spec"}


@pytest.mark.parametrize("library", ["reference", "matcher"])
def test_the_matcher_links_no_kernel(library):
    assert not list(filter(KERNEL_SYMBOL.search, symbols(library, "--undefined-only")))


def test_the_backends_do_link_kernels():
    assert list(filter(KERNEL_SYMBOL.search, symbols("core", "--undefined-only")))


@pytest.mark.parametrize(
    "folder", ["draw", "trial", "explain", "run", "backends", "worker", "judge", "diagnosis", "op"]
)
def test_shared_code_holds_no_ops_name(folder):
    ops = re.findall(r"^\w+$", (ROOT / "properties/ops/list.txt").read_text(), re.MULTILINE)
    named = re.compile(f'"({"|".join(ops)})"|/ops/({"|".join(ops)})/')
    files = [file for file in (ROOT / "properties" / folder).iterdir() if "test" not in file.stem]
    assert ops and files
    assert [file.name for file in files if named.search(file.read_text())] == []
