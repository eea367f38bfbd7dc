#!/usr/bin/env bash
# Every linter on all code, with warnings as errors. ./run lint sets up what this needs.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
files() { git ls-files -z --cached --others --exclude-standard "$@"; }

echo "clang-format"
files '*.cpp' '*.h' '*.c' '*.cu' '*.cuh' | xargs -0 clang-format --dry-run --Werror

echo "ruff and mypy"
.venv/bin/ruff format --check --quiet
.venv/bin/ruff check --quiet
.venv/bin/mypy

echo "clang-tidy"
tidy=$(command -v clang-tidy-22 || echo clang-tidy)
# Headers take most of a file's time, so files are read in the units in which they are compiled.
mapfile -t units < <(grep -oP '"file": "\K[^"]*/Unity/[^"]*' build/compile_commands.json)
apart() {
  comm -z -23 <(files '*.cpp' 'optimized/*.cu' ':!*/hopper/*' | sort -z) \
    <(grep -hoP '^#include "\K[^"]*' /dev/null "${units[@]}" |
      xargs -r -d '\n' realpath -z --relative-to . | sort -z)
}
# libstdc++ 12's stable_sort calls what it has itself deprecated.
# Highway's sources are the same text for every SIMD target, so one target is enough.
{ for unit in "${units[@]}"; do printf '%s\0' "$unit"; done; apart; } |
  xargs -0 -n 1 -P "$(getconf _NPROCESSORS_ONLN)" "$tidy" -p build --quiet --extra-arg=-Wno-unknown-warning-option \
  --extra-arg=-Wno-deprecated-declarations --extra-arg=-idirafter"$(c++ -print-file-name=include)" \
  --extra-arg=-DHWY_COMPILE_ONLY_STATIC 2>&1 | { grep --line-buffered -v 'warnings\? generated\.$' || true; }
if nvcc=$(command -v nvcc) && [ "$tidy" != clang-tidy ]; then # an older clang cannot read the toolkit
  cuda=$(dirname "$(readlink -f "$nvcc")")/..
  as_cuda=(-std=c++20 -Iinclude --cuda-path="$cuda" -isystem "$cuda/include/cccl" -Wno-unknown-cuda-version)
  files 'examples/*.cu' 'python/*.cu' | xargs -0 -P 2 -I {} "$tidy" --quiet {} -- "${as_cuda[@]}" --cuda-host-only \
    -D__CUDACC_VER_MAJOR__=13 -D__CUDACC_VER_MINOR__=0 -isystem "$(echo .venv/lib/python*/site-packages)/cutlass_library/source/include"
  # These have no build for the host.
  files '*/hopper/*.cu' | xargs -0 -P 2 -I {} "$tidy" --quiet {} -- "${as_cuda[@]}" -I. -Ibuild/generated \
    --cuda-device-only --cuda-gpu-arch=sm_90a -nocudalib
fi
files '*.c' | xargs -0 -I {} "$tidy" --quiet {} -- -Iinclude
