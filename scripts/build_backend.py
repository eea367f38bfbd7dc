"""pip's build backend: scikit-build-core, with NVIDIA's nvcc where the machine has none.

The emulator runs the PTX that nvcc makes of our kernels. pyproject.toml cannot ask for a package
only where a program is missing, so this module does.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403

Settings = dict[str, str | list[str]] | None

# pip installs nvcc into a folder of sys.path. CMake looks for it on PATH, after the machine's own.
os.environ["PATH"] = os.pathsep.join(
    [*os.get_exec_path(), *(f"{folder}/nvidia/cu13/bin" for folder in sys.path if folder)]
)


def has_nvcc() -> bool:
    """Looks where cmake/Cuda.cmake does, and for the same versions."""
    for folder in (f"{os.getenv('CUDA_HOME', '')}/bin", "/usr/local/cuda/bin", *os.get_exec_path()):
        if os.access(nvcc := Path(folder, "nvcc"), os.X_OK):
            text = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
            release = re.search(r"release (\d+)\.(\d+)", text)
            if release and (int(release[1]), int(release[2])) >= (12, 4):
                return True
    return False


def nvcc_packages(settings: Settings) -> list[str]:
    options = [
        settings,
        *map(os.getenv, ("CMAKE_ARGS", "SKBUILD_CMAKE_ARGS", "SKBUILD_CMAKE_DEFINE")),
    ]
    if re.search(r"KERNVET_CUDA\W+OFF", str(options)) or has_nvcc():
        return []
    lines = (Path(__file__).parents[1] / "requirements/nvcc.txt").read_text().splitlines()
    return [line for line in lines if not line.startswith("#")]


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return [*build.get_requires_for_build_wheel(config_settings), *nvcc_packages(config_settings)]


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:
    return [
        *build.get_requires_for_build_editable(config_settings),
        *nvcc_packages(config_settings),
    ]
