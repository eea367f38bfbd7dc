"""CuTe DSL loads a cubin, so this hands the stand-in the PTX of each, with its source lines."""

import functools
import tempfile
from typing import Any

from cutlass.base_dsl import compiler, jit_executor

from kernvet_device import library


@functools.cache
def _folder() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="kernvet-cute-")


def install() -> None:
    apply_settings = compiler.CompileOptions.apply_envar_settings
    read_artifacts = jit_executor.JitFunctionArtifacts.__post_init__

    # The DSL's own variables would do the same, but also make it compile again for every call.
    def apply_and_keep_code(self: Any, settings: Any, *rest: Any) -> None:
        options, kept = self.options, (compiler.KeepPTX, compiler.KeepCUBIN, compiler.KeepSASS)
        if not settings.keep_tokens and not any(options[each].value for each in kept):
            options[compiler.DumpDir].value = _folder().name
        for each in (compiler.KeepPTX, compiler.KeepCUBIN, compiler.GenerateLineInfo):
            options[each].value = True
        settings.disable_file_caching = True  # its files have no PTX
        apply_settings(self, settings, *rest)

    def read_and_remember(self: Any) -> None:
        read_artifacts(self)
        if isinstance(self.CUBIN, bytes) and self.PTX:
            library.calls().kernvet_remember_ptx(self.CUBIN, self.PTX.encode())

    compiler.CompileOptions.apply_envar_settings = apply_and_keep_code
    jit_executor.JitFunctionArtifacts.__post_init__ = read_and_remember
