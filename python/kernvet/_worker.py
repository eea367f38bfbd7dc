"""The worker process of `--backend FILE.py:FUNC`. The command, its driver, sends it the cases."""

import contextlib
import json
import os
import resource
import select
import struct
import sys
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

from kernvet import _core
from kernvet._files import names_in
from kernvet._gpu import stand_in
from kernvet._kernel.backend import OwnKernel, PythonKernel
from kernvet._kernel.settings import Settings
from kernvet._process import DRIVER_SOCKET, end_with_parent
from kernvet_device import library
from kernvet_device.imports import after_import

_OWN_OPS = os.environ.pop("KERNVET_OWN_OPS", "[]")  # their descriptions, as JSON


def send(text: str) -> None:
    message = text.encode()
    with open(DRIVER_SOCKET, "wb", closefd=False) as driver:
        driver.write(struct.pack("=I", len(message)) + message)


def end_with_driver() -> None:
    end_with_parent()
    # The driver may have died before that call. It sends nothing until this process has greeted it,
    # so a readable socket means that the driver has closed it.
    if select.select([DRIVER_SOCKET], [], [], 0)[0]:
        sys.exit(1)


_OFF_THE_CLOCK = threading.Lock()
_WORKER = os.getpid()


@contextlib.contextmanager
def off_the_clock() -> Iterator[None]:
    """Tells the driver that this time does not count towards the timeout."""
    # A forked child, such as one of Inductor's compilers, must not talk to the driver.
    if os.getpid() != _WORKER or not _OFF_THE_CLOCK.acquire(blocking=False):
        yield
        return
    send("importing")
    try:
        yield
    finally:
        send("imported")
        _OFF_THE_CLOCK.release()


@contextlib.contextmanager
def imports_announced() -> Iterator[None]:
    """Takes the time in which a module is being imported off the clock.

    torch imports seconds' worth of modules on first use, and so may a kernel. Python has no public
    hook for the end of an import, but every import goes through this one function.
    """
    machinery: Any = sys.modules["importlib._bootstrap"]
    find_and_load = machinery._find_and_load
    kernel_thread = threading.get_native_id()  # a forked child has another, so it sends nothing

    def announced(name: str, *arguments: Any, **keywords: Any) -> Any:
        if name in sys.modules or threading.get_native_id() != kernel_thread:
            return find_and_load(name, *arguments, **keywords)
        with off_the_clock():
            return find_and_load(name, *arguments, **keywords)

    machinery._find_and_load = announced
    try:
        yield
    finally:
        machinery._find_and_load = find_and_load


def compile_off_the_clock(module: str, *functions: str) -> None:
    def wrap() -> None:
        for name in functions:
            setattr(sys.modules[module], name, off_the_clock()(getattr(sys.modules[module], name)))

    after_import(module, wrap)


def have_device(settings: dict[str, Any]) -> None:
    """Starts this process again if the settings ask for an emulated GPU that it does not have."""
    device = settings.get("device", "cpu")
    if not Settings(device=device).is_emulated():
        return
    if (gpu := stand_in.gpu_named(device)) != library.gpu_of_process():
        os.set_inheritable(DRIVER_SOCKET, True)
        os.environ["KERNVET_OWN_OPS"] = _OWN_OPS
        stand_in.restart_on(gpu)


def own_kernel(function: Any, description: dict[str, Any]) -> OwnKernel:
    from kernvet._own import kernels
    from kernvet._own.load import address

    return kernels.own_kernel(function, address.load(description["address"][0]), description)


def load(backend: str, own: list[dict[str, Any]]) -> tuple[PythonKernel, list[str]]:
    """`own` describes the user's own ops that the command line names."""
    path, _, name = backend.rpartition(":")
    device = os.environ.get("KERNVET_DEVICE")  # set by --device
    given = {"device": device} if device else {}
    have_device(given)  # the file may use the GPU while it is imported
    compile_off_the_clock("triton.compiler", "compile")
    compile_off_the_clock("torch.utils.cpp_extension", "load", "load_inline")
    names = names_in(path)
    if not callable(names.get(name)):
        raise ValueError(f"{path} has no function {name!r}")
    have_device({**getattr(names[name], "kernvet_settings", {}), **given})
    kernel = PythonKernel(names[name], [own_kernel(names[name], each) for each in own], **given)
    for description in own:
        if misfit := kernel.misfit(description["name"]):
            raise ValueError(misfit)
    ops = [op for op in kernel.ops if kernel.misfit(op) is None]
    if not ops:
        raise ValueError(f"the arguments of {name} fit no op; name them as the op names its inputs")
    # The arguments may fit a built-in op by chance, which then lacks the sizes that are declared.
    named, pins = {each["name"] for each in own}, kernel.settings.pins()
    meant = [op for op in ops if op in named or all(_core.has_setting(op, n) for n in pins)]
    return kernel, meant or ops


def _never_asked(*_: object) -> NoReturn:
    raise RuntimeError("a worker only calls the kernel")


def main() -> None:
    end_with_driver()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # shrinking repeats a crash many times
    os.set_inheritable(DRIVER_SOCKET, False)
    own = json.loads(_OWN_OPS)
    try:
        kernel, ops = load(sys.argv[1], own)
        declaration = kernel.declaration(ops)
    except (ValueError, _core.Unsupported) as error:
        kind = "invalid" if isinstance(error, ValueError) else "unsupported"
        send(json.dumps({kind: str(error)}))
        return
    own_ops = [_core.OwnOp(json.dumps(each), _never_asked) for each in own]
    _core.serve(DRIVER_SOCKET, declaration, imports_announced()(kernel), own_ops)


if __name__ == "__main__":
    main()
