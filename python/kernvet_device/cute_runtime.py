"""CuTe DSL's runtime library has CUDA's runtime linked in, which no stand-in can serve. Its package
also has the same code without it, as an archive, so this links that and has the DSL use it."""

import os
import sys
from pathlib import Path

from kernvet_device import compiler, library

_NAME, _ARCHIVE = "libcute_dsl_runtime.so", "libcuda_dialect_runtime_static.a"


def _answer_through_driver() -> None:
    """cuda.bindings has the runtime linked in too. These are the calls that the DSL makes there."""
    from cuda.bindings import driver, runtime

    def in_runtime_terms(status: int, *answers: object) -> tuple[object, ...]:
        return runtime.cudaError_t(status), *answers

    runtime.cudaGetDeviceCount = lambda: in_runtime_terms(*driver.cuDeviceGetCount())
    runtime.cudaGetErrorName = lambda error: in_runtime_terms(0, error.name.encode())
    runtime.cudaLibraryUnload = lambda own: in_runtime_terms(*driver.cuLibraryUnload(int(own)))


def install() -> None:
    """Call it once the DSL has chosen between its builds for CUDA 12 and 13."""
    _answer_through_driver()
    bindings = Path(str(sys.modules["cutlass._mlir._mlir_libs._cutlass_ir"].__file__))
    toolkit = bindings.name.split(".")[1]  # "cu12", if the package has several builds
    places = (
        each / folder / _ARCHIVE
        for each in bindings.parents
        for folder in (f"{toolkit}/lib", "lib")
    )
    archive = next(filter(Path.exists, places), None)
    if archive is None:
        return library.lack(f"a way to run this release of CuTe DSL, which has no {_ARCHIVE}")
    whole = ["-Wl,--whole-archive", str(archive), "-Wl,--no-whole-archive"]
    try:
        linked = compiler.built_library(_NAME, archive.read_bytes(), whole)
    except compiler.BuildError as error:
        return library.lack(f"CuTe DSL's runtime, since it could not be linked ({error})")
    os.environ["CUTE_DSL_LIBS"] = str(linked)
