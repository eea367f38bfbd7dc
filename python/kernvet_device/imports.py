"""Runs a function when a module has been imported, without importing it sooner than the program."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_waiting: dict[str, list[Callable[[], None]]] = {}


class _Finder:
    """Finds a module as Python would, and has its loader call the functions that wait for it."""

    @classmethod
    def find_spec(cls, name: str, *where: Any) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        later = sys.meta_path[sys.meta_path.index(cls) + 1 :]
        specs = (each.find_spec(name, *where) for each in later if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_call(module: ModuleType) -> None:
            execute(module)
            for function in _waiting.pop(module.__name__, []):
                function()

        spec.loader.exec_module = execute_and_call  # type: ignore[method-assign]
        return spec


def after_import(module: str, function: Callable[[], None]) -> None:
    if module in sys.modules:
        function()
        return
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    _waiting.setdefault(module, []).append(function)
