"""Runs the code blocks of the README and docs/, each page's in order in one folder."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# .ci/run does these itself.
CI_STEPS = "./run test", "pip install", "scripts/gpu_bundle.sh", "cmake ", "cpack "

# What the examples leave to the reader.
READERS_PYTHON = """
import numpy as np, torch

def my_attention(q, k, v, causal=True, scale=None):
    import kernvet.torch
    return kernvet.torch.attention(q, k, v, causal=causal, scale=scale)

q, k, v = torch.randn(3, 1, 2, 5, 8)
for name, array in zip("qkvo", (q, k, v, my_attention(q, k, v))):
    np.save(name, array.numpy())
halves = [each.bfloat16() for each in (q, k, v)]
halves.append(my_attention(*halves, causal=False))
np.savez("dump", **{n: each.view(torch.int16).numpy() for n, each in zip("qkvo", halves)})
"""
READERS_CPP = """
#include <vector>
{includes}
void example(void* q, void* k, void* v, void* out, void* stream, void* (*allocate)(long)) {{
const long batch = 1, heads = 2, tokens = 3, head_dim = 8;
{body}
}}
"""


def blocks_of(page):
    return CODE_BLOCK.findall(page.read_text())


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(blocks_of, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, python, monkeypatch):
    pytest.importorskip("torch")
    for folder in ("include", "examples"):
        Path(folder).symlink_to(ROOT / folder)
    for name in ("run", "kernvet"):
        Path(name).symlink_to(ROOT / "build/bin/kernvet")
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=":")
    monkeypatch.setenv("KERNVET_PYTHON", sys.executable)
    assert python("-c", READERS_PYTHON)[0] == 0
    for language, code in blocks_of(page):
        if language == "py":  # it needs a package that the tests lack, or ends its process
            continue
        lines = code.splitlines()
        if language == "python":
            command = [sys.executable, "-c", READERS_PYTHON + code]
        elif language == "cpp":
            includes = [line for line in lines if line.startswith("#include")]
            body = "\n".join(line for line in lines if line not in includes)
            Path("a.cpp").write_text(READERS_CPP.format(includes="\n".join(includes), body=body))
            folders = [f"-I{ROOT}", f"-I{ROOT}/build/generated", "-Iinclude"]
            command = ["c++", "-std=c++20", "-fsyntax-only", *folders, "a.cpp"]
        else:
            assert language == "sh"
            own = (line for line in lines if not line.startswith(CI_STEPS))
            # A bare check takes a minute, and other tests have its cases.
            script = re.sub(r"check +#", "check --cases 20 #", "\n".join(own))
            command = ["bash", "-ec", script]
        assert subprocess.run(command).returncode == 0, code


def test_links_lead_somewhere():
    links = [
        (page, *link)
        for page in PAGES
        for link in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose_of(page))
    ]
    assert len(links) > 30
    for page, path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), (page, path)
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]
            assert anchor in anchors, (page, anchor)
