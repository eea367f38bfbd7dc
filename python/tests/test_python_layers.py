"""Imports between the package's folders point one way."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "kernvet"
# These top-level modules lie under every folder. The others there are the public ones, on top.
BASE = {"_core", "_arrays", "_schema", "_files", "_process", "_torch_version"}
# Each folder, and the folders that it may import. It may also import whatever those may.
USES = {
    "base": [],
    "_gpu": ["base"],
    "_torch": ["base"],
    "_kernel": ["_gpu"],
    "_own.tape": ["base"],
    "_own.allowance": ["_own.tape"],
    "_own.load": ["_own.tape", "_kernel"],
    "_own": ["_own.load", "_own.allowance"],
    "public": ["_own", "_torch"],
}


def folder_of(module):
    """`module` is a dotted name without the leading `kernvet.`."""
    folders = [each for each in USES if f"{module}.".startswith(f"{each}.")]
    return max(folders, key=len, default="base" if module.split(".")[0] in BASE else "public")


def visible_from(folder):
    return {folder}.union(*map(visible_from, USES[folder]))


def imports_in(file):
    """Includes those inside functions. `from a import b` gives a.b, since b may be a module."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            yield from (f"{node.module}.{each.name}" for each in node.names)
        elif isinstance(node, ast.Import):
            yield from (each.name for each in node.names)


def test_the_table_has_every_folder_and_no_cycle():
    folders = {".".join(f.parent.relative_to(PACKAGE).parts) for f in PACKAGE.rglob("*.py")}
    assert set(TopologicalSorter(USES).static_order()) == folders - {""} | {"base", "public"}


def test_imports_point_one_way():
    ours = [
        (".".join(file.relative_to(PACKAGE).with_suffix("").parts), name.partition(".")[2])
        for file in PACKAGE.rglob("*.py")
        for name in imports_in(file)
        if name.partition(".")[0] == "kernvet"
    ]
    assert len(ours) > 100
    assert [
        f"{module} imports {name}"
        for module, name in ours
        if folder_of(name) not in visible_from(folder_of(module))
    ] == []


def test_each_folder_maps_its_files():
    maps = {
        init: ast.get_docstring(ast.parse(init.read_text()))
        for init in PACKAGE.glob("*/**/__init__.py")
    }
    assert len(maps) == len(USES) - 2
    for init, text in maps.items():
        assert [f.stem for f in init.parent.glob("[a-z]*.py") if f.stem not in text] == [], init
