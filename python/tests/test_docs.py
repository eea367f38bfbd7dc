"""Runs the manual's examples as a reader would paste them, and checks its links.

A page's code blocks run in order, in one empty folder. No block sees another's variables.

- A block whose first line is a comment with a file's name, such as `# ops.py`, is saved under that
  name for a later command. Any other C++ block is compiled, and not run.
- A `text` block right after an example is its output. The cases of a check vary between
  versions, so of a check's output only the verdict, the cause and the remedies are compared.
- `<!-- slow -->` above a block leaves it to the full tests.
- `<!-- not run: REASON -->` above a block leaves it out.
"""

import contextlib
import io
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
CODE_BLOCK = re.compile(
    r"^(?:<!-- (slow|not run: [^\n]+) -->\n)?```(\w*)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
FILE_NAME = re.compile(r"(?:#|//) (\w+\.\w+)\n")
GIST = re.compile(r"^(?:PASS|FAIL) \w+|cause: .*|remedy: .*", re.MULTILINE)


class Example(NamedTuple):
    marker: str
    language: str
    code: str
    output: str


def examples_of(page):
    blocks = map(Example._make, CODE_BLOCK.findall(page.read_text()))
    return [each for each in blocks if each.language != "text" and "not run" not in each.marker]


def name_of(page):
    return str(page.relative_to(ROOT))


def run_program(*command):
    """Returns its status and all that it printed."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout


def run_in_this_process(script):
    """Saves the seconds that a new interpreter takes to import PyTorch."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        runpy.run_path(str(script), run_name="__main__")
    return 0, printed.getvalue()


def run_example(example, stem, in_new_interpreter):
    if example.language == "sh":
        return run_program("bash", "-ec", example.code)
    source = Path(f"{stem}.{ {'python': 'py', 'cpp': 'cpp'}[example.language] }").absolute()
    source.write_text(example.code)
    if example.language == "cpp":
        folders = [f"-I{ROOT / each}" for each in (".", "include", "build/generated")]
        return run_program("c++", "-std=c++20", "-fsyntax-only", *folders, source)
    if in_new_interpreter:
        return run_program(sys.executable, source)
    return run_in_this_process(source)


def run_examples(examples, in_new_interpreters):
    for number, example in enumerate(examples):
        if named := FILE_NAME.match(example.code):
            Path(named[1]).write_text(example.code)
            continue
        status, printed = run_example(example, f"example_{number}", in_new_interpreters)
        command_fails = example.language == "sh" and "FAIL" in example.output
        assert status == (1 if command_fails else 0), example.code + printed
        is_verdict = example.output.startswith(("PASS", "FAIL"))
        for line in GIST.findall(example.output) if is_verdict else example.output.splitlines():
            assert line in printed, example.code + printed


@pytest.fixture
def installed(tmp_path_factory, monkeypatch, one_torch_thread):
    """Gives the examples the commands of an installed package, and no module of the checkout."""
    commands = tmp_path_factory.mktemp("bin")
    python = shlex.quote(sys.executable)
    for name, command in {
        "kernvet": shlex.quote(str(ROOT / "build/bin/kernvet")),
        "python": python,
        "pytest": f"env PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {python} -m pytest -p pytest_kernvet",
    }.items():
        (commands / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (commands / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(commands), prepend=":")
    monkeypatch.setenv("KERNVET_PYTHON", sys.executable)
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each not in ("", str(ROOT))])


@pytest.mark.parametrize("page", list(filter(examples_of, PAGES)), ids=name_of)
def test_quick_examples_run(page, installed, monkeypatch):
    monkeypatch.setenv("KERNVET_CASES", "40")
    monkeypatch.setenv("KERNVET_SEED", "1")
    quick = [each for each in examples_of(page) if each.marker != "slow"]
    run_examples(quick, in_new_interpreters=page == README)


@pytest.mark.full
@pytest.mark.parametrize("page", list(filter(examples_of, PAGES)), ids=name_of)
def test_all_examples_run_as_written(page, installed):
    if any("examples/" in each.code for each in examples_of(page) if each.language == "sh"):
        Path("examples").symlink_to(ROOT / "examples")
    run_examples(examples_of(page), in_new_interpreters=True)


def prose_of(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors_of(page):
    titles = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]


def links_of(page):
    """Each link's target, and its anchor or ""."""
    links = re.findall(r'(?:\]\(|src=")(?!http)([^)"#]*)#?([^)"]*)', prose_of(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    assert links_of(page)
    for target, anchor in links_of(page):
        assert target.exists()
        assert not anchor or anchor in anchors_of(target), target


def test_readme_links_to_every_page():
    linked = {target for target, _ in links_of(README)}
    assert {page.resolve() for page in PAGES if page != README} <= linked
