"""What the Python processes that the command starts have in common."""

import ctypes
import signal

DRIVER_SOCKET = 3  # the file descriptor on which the command talks to this process
_PR_SET_PDEATHSIG = 1


def end_with_parent() -> None:
    """Has Linux kill this process when the command ends, since a hung kernel would never notice."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
