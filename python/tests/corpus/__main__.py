"""Checks the corpus, and prints one line a kernel. Run it in python/tests.

python -m corpus faults            each planted fault, by a default check
python -m corpus sound --cases 90  each sound kernel, on that many cases
"""

import argparse
import random
import sys
import time

import torch

import kernvet
from corpus import ENTRIES

parser = argparse.ArgumentParser(usage=__doc__)
parser.add_argument("kind", choices=["sound", "faults"])
parser.add_argument("programs", nargs="*", default=list(ENTRIES))
parser.add_argument("--cases", type=int)
parser.add_argument("--seed", type=int, default=random.randrange(10**9))
arguments = parser.parse_intermixed_args()

# oneDNN's transposed convolution corrupts the heap at many channels.
# See docs/reference/faults.md.
torch.backends.mkldnn.enabled = False
wrong = passed = 0
for name in arguments.programs:
    for label, kernel in getattr(ENTRIES[name], arguments.kind).items():
        start = time.monotonic()
        report = kernvet.check(
            ENTRIES[name].op,
            kernel,
            cases=arguments.cases,
            seed=arguments.seed,
            save_dir=None,
            shrink_budget=1,
        )
        kinds = {finding.kind for finding in report.findings}
        is_right = report.ok if arguments.kind == "sound" else bool(kinds & {"value", "non_finite"})
        wrong, passed = wrong + (not is_right), passed + report.passed
        print(
            f"{name} {label}: {report.passed} passed, {report.failed} failed, "
            f"{report.skipped} skipped ({time.monotonic() - start:.0f} s)",
            *([] if is_right else [report.text]),
            sep="\n",
            flush=True,
        )
print(f"seed {arguments.seed}: {passed} cases passed; {wrong} verdicts are wrong")
sys.exit(wrong > 0)
