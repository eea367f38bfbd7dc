"""The worker process of `--backend FILE.py:FUNC`."""

import json
import runpy
import socket
import struct
import sys
import traceback
from pathlib import Path

from kernvet import _core
from kernvet._kernel import PythonKernel

DRIVER_SOCKET = 3


def load(backend: str) -> tuple[PythonKernel, list[str]]:
    path, _, name = backend.rpartition(":")
    if not Path(path).is_file():
        raise ValueError(f"there is no file {path}")
    sys.path.insert(0, str(Path(path).resolve().parent))
    try:
        names = runpy.run_path(path, run_name=Path(path).stem)
    except Exception as error:
        raise ValueError(f"importing {path} failed:\n{traceback.format_exc(limit=-3)}") from error
    if not callable(names.get(name)):
        raise ValueError(f"{path} has no function {name!r}")
    kernel = PythonKernel(names[name])
    ops = [op for op in _core.op_names() if kernel.misfit(op) is None]
    if not ops:
        raise ValueError(f"the arguments of {name} fit no op; name them as the op names its inputs")
    return kernel, ops


def main() -> None:
    try:
        kernel, ops = load(sys.argv[1])
        declaration = kernel.declaration(ops)
    except (ValueError, _core.Unsupported) as error:
        kind = "invalid" if isinstance(error, ValueError) else "unsupported"
        greeting = json.dumps({kind: str(error)}).encode()
        socket.socket(fileno=DRIVER_SOCKET).sendall(struct.pack("=I", len(greeting)) + greeting)
        return
    _core.serve(DRIVER_SOCKET, declaration, kernel)


if __name__ == "__main__":
    main()
