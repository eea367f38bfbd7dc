"""How fast the emulated GPU runs, with every check on. It says nothing about a real GPU.

    PYTHONPATH=build/python .venv/bin/python bench/emulated_speed.py [--beside OLD/build/python]

Each contender has a process for each kernel. They take turns, and a ratio is the median of those of
the turns.
"""

import argparse
import contextlib
import hashlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
REPEATS = 15


def serve(name: str) -> None:
    """Answers each line of input with the seconds of one run, and a digest of its result."""
    import torch
    from emulated_kernels import KERNELS

    import kernvet

    torch.manual_seed(1)
    gpu, prepare = KERNELS[name]
    launch = prepare()
    is_interpreted = "TRITON_INTERPRET" in os.environ
    with contextlib.nullcontext() if is_interpreted else kernvet.emulate(gpu):
        for _ in sys.stdin:
            start = time.perf_counter()
            result = launch()
            seconds = time.perf_counter() - start
            digest = hashlib.sha256(result.contiguous().view(torch.uint8).numpy()).hexdigest()
            print(seconds, digest, flush=True)


def race(name: str, contenders: dict[str, dict[str, str]]) -> dict[str, tuple[list[float], str]]:
    """The seconds of each turn, and the digest, of each contender that can run the kernel."""
    processes = {
        contender: subprocess.Popen(
            [sys.executable, __file__, "--serve", name],
            env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"} | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for contender, variables in contenders.items()
    }
    answers: dict[str, list[list[str]]] = {contender: [] for contender in contenders}
    for _ in range(1 + REPEATS):  # the first run compiles
        for contender, process in processes.items():
            assert process.stdin and process.stdout
            if contender in answers:
                print(file=process.stdin, flush=True)
                answers[contender].append(process.stdout.readline().split())
                if not answers[contender][-1]:
                    del answers[contender]
    for process in processes.values():
        process.communicate()
    return {
        contender: ([float(seconds) for seconds, _ in runs[1:]], runs[-1][1])
        for contender, runs in answers.items()
    }


def print_kernel(name: str, contenders: dict[str, dict[str, str]]) -> None:
    results = race(name, contenders)
    own, digest = results.pop("one core")
    print(f"{name}: {statistics.median(own) * 1e3:.0f} ms on one core")
    for other, (theirs, their_digest) in results.items():
        ratio = statistics.median(a / b for a, b in zip(theirs, own, strict=True))
        bits = ", with the same bits" if their_digest == digest else ""
        print(f"    {other}: {ratio:.2f} times as long{bits}", flush=True)


def print_checks() -> None:
    example = HERE.parent / "examples/triton_rmsnorm.py"
    options = ["--backend", f"{example}:rmsnorm", "--device", "emulated", "--seed", "1"]
    with tempfile.TemporaryDirectory() as cache:
        for state in ("an empty", "a full"):
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "kernvet", "check", *options],
                env=os.environ | {"TRITON_CACHE_DIR": cache},
                stdout=subprocess.DEVNULL,
                check=True,
            )
            seconds = time.perf_counter() - start
            print(f"a default check of a Triton RMSNorm: {seconds:.1f} s from {state} cache")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="kernels to time; by default all, and a check")
    parser.add_argument("--beside", help="the folder that holds another build's Python package")
    parser.add_argument("--interpreter", action="store_true", help="time Triton's interpreter too")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        return serve(arguments.serve)
    from emulated_kernels import KERNELS

    contenders: dict[str, dict[str, str]] = {"one core": {}, "two cores": {"OMP_NUM_THREADS": "2"}}
    if arguments.beside:
        contenders["the other build"] = {"PYTHONPATH": arguments.beside}
    if arguments.interpreter:
        contenders["Triton's interpreter"] = {"TRITON_INTERPRET": "1"}
    for name in arguments.names or KERNELS:
        print_kernel(name, contenders)
    if not arguments.names:
        print_checks()


if __name__ == "__main__":
    main()
