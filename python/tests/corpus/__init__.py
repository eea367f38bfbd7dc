"""Programs as ops, each with sound kernels and planted faults. `python -m corpus` checks them."""

from corpus import activations, attention, losses, norms, routing, scans, updates, windows
from corpus.entries import ENTRIES

__all__ = [
    "ENTRIES",
    "activations",
    "attention",
    "losses",
    "norms",
    "routing",
    "scans",
    "updates",
    "windows",
]
