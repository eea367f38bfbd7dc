"""Imports what a module of ours needs, and then forks a process to run it for each request.

A request is a socket of its own. properties/worker/fork_server.cpp is the other side.
"""

import contextlib
import importlib
import json
import os
import runpy
import signal
import socket
import struct
import sys
import threading
from typing import Any, NoReturn

from kernvet import _core
from kernvet._process import DRIVER_SOCKET, end_with_parent

# A kernel's file may set Triton's variables before it imports that, so a worker gets only PyTorch.
_IMPORTS = {
    "kernvet._worker": ["torch", "kernvet._kernel.backend", "kernvet._own.kernels"],
    "kernvet._own.server": ["kernvet._own.answers", "kernvet._own.load.address", "torch._dynamo"],
}
_LENGTH = struct.Struct("=I")


def _receive(channel: socket.socket) -> tuple[bytes, int]:
    """A message, and the file descriptor that came with it."""
    length, descriptors, *_ = socket.recv_fds(channel, _LENGTH.size, 1)
    if not length:
        os._exit(0)
    (size,) = _LENGTH.unpack(length)
    return channel.recv(size, socket.MSG_WAITALL) if size else b"", descriptors[0]


def _send(channel: socket.socket, text: str) -> None:
    channel.sendall(_LENGTH.pack(len(text)) + text.encode())


def _next_request(requests: socket.socket) -> socket.socket:
    """Returns only in a child, once for each request."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that they need no wait
    while True:
        channel = socket.socket(fileno=_receive(requests)[1])
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            requests.detach()
            return channel
        channel.close()


def _watch(child: int, channel: socket.socket, group: int) -> NoReturn:
    """Reports the child's end, and ends the child if nobody waits for it any more."""

    def end_with_channel() -> None:
        with contextlib.suppress(OSError):
            channel.recv(1)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, signal.SIGKILL)

    threading.Thread(target=end_with_channel, daemon=True).start()
    status = os.waitpid(child, 0)[1]
    with contextlib.suppress(OSError):
        _send(channel, str(status))
    os._exit(0)


def _take_place(request: dict[str, Any], output: int, driver: int) -> None:
    """Makes this process what the command would have been, had it been started."""
    os.setpgid(0, request["group"])
    os.chdir(request["folder"])
    for given, place in ((output, 1), (output, 2), (driver, DRIVER_SOCKET)):
        os.dup2(given, place)
    os.close(output)
    os.close(driver)
    os.environ.update(each.split("=", 1) for each in request["variables"])
    sys.orig_argv, sys.argv = request["command"], request["command"][2:]
    sys.path[0] = request["folder"]
    importlib.invalidate_caches()
    _core.allow_threads_after_fork()


def main(module: str) -> None:
    end_with_parent()
    for name in _IMPORTS[module]:
        with contextlib.suppress(ImportError):  # the job that needs it will say so
            importlib.import_module(name)
    channel = _next_request(socket.socket(fileno=DRIVER_SOCKET))
    _send(channel, "ready")
    (text, output), (_, driver) = _receive(channel), _receive(channel)
    request = json.loads(text)
    if child := os.fork():
        os.close(driver)
        _watch(child, channel, request["group"])
    channel.close()
    _take_place(request, output, driver)
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main(sys.argv[1])
