"""The `kernvet` command."""

import os
import sys

from kernvet._driver import EXECUTABLE


def main() -> None:
    # Python kernels run in this same interpreter, unless the user names another.
    environment = {"KERNVET_PYTHON": sys.executable, **os.environ, "KERNVET_COMMAND": "kernvet"}
    os.execve(EXECUTABLE, ["kernvet", *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
