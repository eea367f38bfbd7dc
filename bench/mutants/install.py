import importlib.util
import sys
from importlib.machinery import ModuleSpec


def install(module: str, path: str) -> None:
    """Call this before anything imports the module."""

    class Finder:
        @staticmethod
        def find_spec(name: str, *_: object) -> ModuleSpec | None:
            return importlib.util.spec_from_file_location(name, path) if name == module else None

    sys.meta_path.insert(0, Finder)
