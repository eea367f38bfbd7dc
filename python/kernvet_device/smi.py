"""Stands in for nvidia-smi, which libraries and Makefiles run to learn what GPU there is."""

import argparse
import ctypes
from typing import Any

from kernvet_device import library


def _text_of(call: Any, *handle: None) -> str:
    text = ctypes.create_string_buffer(96)
    call(*handle, text, len(text))
    return text.value.decode()


def _fields(unit: str) -> dict[str, object]:
    nvml, major, minor = library.calls(), ctypes.c_int(), ctypes.c_int()
    memory = (ctypes.c_uint64 * 3)()
    nvml.nvmlDeviceGetCudaComputeCapability(None, ctypes.byref(major), ctypes.byref(minor))
    nvml.nvmlDeviceGetMemoryInfo(None, memory)
    sizes = zip(("total", "free", "used"), memory, strict=True)
    return {
        "index": 0,
        "count": 1,
        "name": _text_of(nvml.nvmlDeviceGetName, None),
        "uuid": _text_of(nvml.nvmlDeviceGetUUID, None),
        "driver_version": _text_of(nvml.nvmlSystemGetDriverVersion),
        "compute_cap": f"{major.value}.{minor.value}",
    } | {f"memory.{name}": f"{size >> 20}{unit}" for name, size in sizes}


def main() -> None:
    parser = argparse.ArgumentParser("nvidia-smi", description="Describes kernvet's emulated GPU.")
    parser.add_argument("-L", "--list-gpus", action="store_true", help="the default")
    parser.add_argument("-i", "--id", choices=["0"])
    parser.add_argument("--query-gpu", metavar="FIELD,...")
    parser.add_argument("--format", default="csv", metavar="csv[,noheader][,nounits]")
    arguments = parser.parse_args()
    fields = _fields("" if "nounits" in arguments.format else " MiB")
    if arguments.query_gpu is None:
        print(f"GPU 0: {fields['name']} (UUID: {fields['uuid']})")
        return
    asked = arguments.query_gpu.split(",")
    if "noheader" not in arguments.format:
        print(*asked, sep=", ")
    print(*(fields.get(each.removeprefix("gpu_"), "[N/A]") for each in asked), sep=", ")


if __name__ == "__main__":
    main()
