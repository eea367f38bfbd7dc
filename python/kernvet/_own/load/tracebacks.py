"""Tells the user's stack frames from those of PyTorch and kernvet."""

import traceback
from pathlib import Path

import torch

from kernvet._own.tape.wide import Refused

_LIBRARIES = (str(Path(torch.__file__).parent) + "/", str(Path(__file__).parents[2]) + "/")


def is_users(filename: str) -> bool:
    return not filename.startswith(_LIBRARIES)


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    return [each for each in traceback.extract_tb(error.__traceback__) if is_users(each.filename)]


def is_raised_by_user(error: BaseException) -> bool:
    return bool(_users_frames(error))


def account_of(error: BaseException) -> str:
    """The error's message, then the user's frames of its traceback."""
    summary = "".join(traceback.format_exception_only(error))
    head = f"{error}\n" if isinstance(error, Refused) else summary
    return (head + "".join(traceback.format_list(_users_frames(error)))).rstrip()
