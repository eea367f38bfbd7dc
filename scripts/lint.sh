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
  comm -z -23 <(files '*.cpp' ':!python/kernvet_device' | sort -z) \
    <(grep -hoP '^#include "\K[^"]*' /dev/null "${units[@]}" |
      xargs -r -d '\n' realpath -z --relative-to . | sort -z)
}
# clang does not know the options that tune GCC's vectorizer.
mkdir -p build/lint
sed -E 's/ -(fno-thread-jumps|fvect-cost-model=[a-z]+|mstringop-strategy=[a-z]+)//g' build/compile_commands.json \
  >build/lint/compile_commands.json
# libstdc++ 12's stable_sort calls what it has itself deprecated.
# Highway's sources are the same text for every SIMD target, so one target is enough.
{ for unit in "${units[@]}"; do printf '%s\0' "$unit"; done; apart; } |
  xargs -0 -n 1 -P "$(getconf _NPROCESSORS_ONLN)" "$tidy" -p build/lint --quiet --extra-arg=-Wno-unknown-warning-option \
  --extra-arg=-Wno-deprecated-declarations --extra-arg=-idirafter"$(c++ -print-file-name=include)" \
  --extra-arg=-DHWY_COMPILE_ONLY_STATIC 2>&1 | { grep --line-buffered -v 'warnings\? generated\.$' || true; }
files 'python/kernvet_device/*.cpp' |
  xargs -0 -I {} "$tidy" --quiet {} -- -std=c++20 -isystem "$(echo .venv/lib/python*/site-packages)/torch/include"
files '*.c' | xargs -0 -I {} "$tidy" --quiet {} -- -Iinclude

echo "clang-tidy, on CUDA"
[ "$tidy" != clang-tidy ] || { echo "the .cu files need clang-tidy-22: an older one cannot read CUDA's headers" >&2; exit 3; }
cuda=$(dirname "$(readlink -f "$(sed -n 's/^KERNVET_NVCC:[A-Z]*=//p' build/CMakeCache.txt)")")/..
touch build/lint/curand_mtgp32_kernel.h # clang includes this, and the nvcc from PyPI lacks it
as_cuda=(-std=c++20 -I. -Iinclude --cuda-path="$cuda" -isystem "$cuda/include/cccl" -idirafter build/lint
  -Wno-unknown-cuda-version -nocudalib)
# Our kernels are read as one unit, for the one GPU that has all of their instructions.
files 'optimized/*.cu' | xargs -0 printf "#include \"$PWD/%s\"\n" >build/lint/kernels.cu
"$tidy" --quiet build/lint/kernels.cu -- "${as_cuda[@]}" --cuda-device-only --cuda-gpu-arch=sm_90a &
kernels=$!
files '*.cu' ':!optimized' | xargs -0 -I {} "$tidy" --quiet {} -- "${as_cuda[@]}" --cuda-host-only \
  -D__CUDACC_VER_MAJOR__=13 -D__CUDACC_VER_MINOR__=0 -D_CG_CLUSTER_INTRINSICS_AVAILABLE \
  -isystem "$(echo .venv/lib/python*/site-packages)/cutlass_library/source/include"
wait "$kernels"
