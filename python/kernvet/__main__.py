"""The `kernvet` command."""

import os
import sys

from kernvet._check import EXECUTABLE, driver_environment


def main() -> None:
    os.execve(EXECUTABLE, ["kernvet", *sys.argv[1:]], driver_environment())


if __name__ == "__main__":
    main()
