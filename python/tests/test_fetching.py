"""What a build does about a library or an nvcc that is not installed. Nothing uses the network."""

import os
import re
import runpy
import subprocess
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

import kernvet


def cmake(*arguments):
    variables = os.environ | {"KERNVET_SOURCES": str(Path("my sources").resolve())}
    done = subprocess.run(["cmake", *arguments], env=variables, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def test_one_message_lists_all_that_is_missing(root):
    absent = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("fmt", "hwy")]
    status, output = cmake("-S", root, "-B", "build", *absent)
    assert (status, output.count("CMake Error")) == (1, 1), output
    assert re.findall(r"(\w+).tar.gz, from https://", output) == ["fmt", "highway"]
    assert "KERNVET_SOURCES" in output


@pytest.mark.parametrize("top", ["tiny-1.0", "."])
def test_a_local_copy_is_built_in_with_its_licence(root, top):
    files = {
        "tiny-1.0/include/tiny.h": "int answer();",
        "tiny-1.0/src/tiny.cc": "int answer() { return 42; }",
        "tiny-1.0/COPYING": "the terms",
        "main.cc": "#include <tiny.h>\nint main() { return answer(); }",
        "CMakeLists.txt": f"""
            cmake_minimum_required(VERSION 3.22)
            project(user CXX)
            include(GNUInstallDirs)
            set(KERNVET_LICENCES ${{PROJECT_BINARY_DIR}}/licences)
            include("{root}/cmake/Fetch.cmake")
            kernvet_fetch(tiny tiny::tiny GITHUB nobody/tiny 0 SOURCES src/*.cc LICENCE COPYING)
            add_executable(main main.cc)
            target_link_libraries(main tiny::tiny)""",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    Path("my sources").mkdir()
    with tarfile.open("my sources/tiny.tar.gz", "w:gz") as archive:
        archive.add("tiny-1.0", top)
    for step in (["-S", ".", "-B", "build"], ["--build", "build"]):
        status, output = cmake(*step)
        assert status == 0, output
    assert subprocess.run("build/main").returncode == 42
    assert Path("build/licences/tiny/COPYING").read_text() == "the terms"


@pytest.mark.parametrize(
    ("release", "settings", "is_wanted"),
    [
        ("12.4", None, False),
        ("13.0", None, False),
        ("12.3", None, True),
        ("12.3", {"cmake.define.KERNVET_CUDA": "OFF"}, False),
    ],
)
def test_pip_asks_for_nvcc_only_if_it_needs_one(root, monkeypatch, release, settings, is_wanted):
    usual = SimpleNamespace(get_requires_for_build_wheel=lambda _: ["ninja"])
    monkeypatch.setitem(sys.modules, "scikit_build_core", SimpleNamespace(build=usual))
    monkeypatch.setitem(sys.modules, "scikit_build_core.build", usual)
    Path("nvcc").touch(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    version = SimpleNamespace(stdout=f"Cuda compilation tools, release {release}, V{release}.1")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: version)
    backend = runpy.run_path(root / "scripts/build_backend.py")
    pinned = (root / "requirements/nvcc.txt").read_text().splitlines()[-1]
    wanted = ["ninja", pinned] if is_wanted else ["ninja"]
    assert backend["get_requires_for_build_wheel"](settings) == wanted


def test_the_package_the_command_and_the_changelog_have_one_version(command, root):
    assert command("--version")[1].split() == ["kernvet", kernvet.__version__]
    assert (
        re.search(r"^## (\d.*)", (root / "CHANGELOG.md").read_text(), re.M)[1]
        == kernvet.__version__
    )
