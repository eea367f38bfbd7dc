"""What CMake does about a library that is not installed. Nothing here uses the network."""

import os
import re
import subprocess
import tarfile
from pathlib import Path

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


def test_the_package_the_command_and_the_changelog_have_one_version(command, root):
    assert command("--version")[1].split() == ["kernvet", kernvet.__version__]
    assert (
        re.search(r"^## (.*)", (root / "CHANGELOG.md").read_text(), re.M)[1] == kernvet.__version__
    )
