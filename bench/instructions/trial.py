from dataclasses import dataclass

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Bits = NDArray[np.uint64]
REALS = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
}


@dataclass
class Trial:
    """A kernel called `one`. Each thread has a row: its result, and then its operands."""

    name: str
    ptx: bytes
    rows: Bits
    threads: int = 32  # of a block
    result_words: int = 1
    approximates: str | None = None  # the result's type, if the ISA gives only a bound for it
