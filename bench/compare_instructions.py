"""Runs single PTX instructions on awkward operands, on the GPU and on the emulator, and compares.

An exact instruction must give the same bits. An approximate one must lie within the errors that the
emulator gives it over many seeds. The GPU's results are saved, so that they can become tests.
"""

import argparse
import ctypes
from pathlib import Path
from typing import Any

import numpy as np
from instructions import products, scalars
from instructions.driver import Driver
from instructions.trial import REALS, Bits, Trial
from numpy.typing import NDArray

from kernvet._gpu import stand_in
from kernvet_device.ledger import Ledger

SEEDS = 48


def trials(arch: int) -> list[Trial]:
    return [*scalars.trials(arch), *products.trials(arch)]


def emulated(trial: Trial, arch: int) -> list[Bits]:
    """The results on each seed. One seed is enough for an exact instruction."""
    results = []
    for seed in range(1, SEEDS + 1 if trial.approximates else 2):
        with stand_in.choosing(f"sm_{arch}", seed), Ledger():
            results.append(Driver(stand_in.calls()).results(trial))
    return results


def outside_the_errors(on_gpu: Bits, emulated: list[Bits], kind: str) -> NDArray[np.bool_]:
    """The seeds do not quite reach the ends of a bound, so their range is widened by a tenth."""
    element, count = REALS[kind.removesuffix("x2")], 2 if kind.endswith("x2") else 1
    own, *others = (
        each.copy().view(element).reshape(len(each), -1)[:, :count].astype(np.float64)
        for each in (on_gpu, *emulated)
    )
    low, high = np.min(others, 0), np.max(others, 0)
    room = np.nan_to_num((high - low) / 10)
    is_inside = ((low - room <= own) & (own <= high + room)) | (np.isnan(own) & np.isnan(low))
    return np.asarray(~is_inside.all(1))


def difference(trial: Trial, on_gpu: Bits, arch: int) -> str | None:
    ours = emulated(trial, arch)
    wrong = (
        outside_the_errors(on_gpu, ours, trial.approximates)
        if trial.approximates
        else (on_gpu != ours[0]).any(1)
    )
    if not wrong.any():
        return None
    given, theirs, own = (
        " ".join(map(hex, words[wrong.argmax()]))
        for words in (trial.rows[:, trial.result_words :], on_gpu, ours[0])
    )
    return (
        f"{trial.name}: {wrong.sum()} of {len(wrong)} differ. "
        f"Of {given}, the GPU makes {theirs}, and the emulator {own}"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="an .npz file for the GPU's results")
    path = parser.parse_args().results
    gpu = Driver(ctypes.CDLL("libcuda.so.1"))
    arch = min(gpu.arch(), 90)
    planned = trials(arch)
    recorded: dict[str, Any] = {trial.name: gpu.results(trial) for trial in planned}
    np.savez_compressed(path, **recorded)
    differing = 0
    for trial in planned:
        if text := difference(trial, recorded[trial.name], arch):
            differing += 1
            print(text)
    print(f"{len(planned) - differing} of {len(planned)} instructions agree on an sm_{arch}")
    return int(differing > 0)


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        raise SystemExit(main())
