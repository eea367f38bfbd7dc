"""The process that holds the reference when the command line names an op."""

import json
import os
from collections.abc import Mapping
from typing import Any

from kernvet import _core
from kernvet._arrays import Bits
from kernvet._process import DRIVER_SOCKET, end_with_parent


class _Server:
    reference: Any = None

    def _load(self, question: Mapping[str, Any]) -> None:
        try:
            import torch
        except ImportError as error:
            raise ValueError("an op of your own needs torch, which is not installed") from error
        from kernvet._own.answers import Reference
        from kernvet._own.load.address import load

        # The kernel runs in another process at the same time, and needs half of the cores.
        torch.set_num_threads(max(1, torch.get_num_threads() // 2))
        program = load(question["address"], question["settings"], question["workloads"])
        self.reference = Reference(program)

    def __call__(self, text: str, bits: Mapping[str, Bits]) -> tuple[str, Mapping[str, Bits]]:
        try:
            if self.reference is None:
                self._load(json.loads(text))
        except (ValueError, _core.Unsupported) as error:
            kind = "invalid" if isinstance(error, ValueError) else "unsupported"
            return json.dumps({kind: str(error)}), {}
        return self.reference.answer(text, bits)  # type: ignore[no-any-return]


if __name__ == "__main__":
    end_with_parent()
    os.set_inheritable(DRIVER_SOCKET, False)
    _core.answer_questions(DRIVER_SOCKET, _Server())
