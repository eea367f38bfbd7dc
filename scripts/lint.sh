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
# libstdc++ 12's stable_sort calls what it has itself deprecated.
# Highway's sources are the same text for every SIMD target, so one target is enough.
# Plug-ins in CUDA C++ are for nvcc alone: clang cannot read the toolkit's newest headers.
files '*.cpp' 'optimized/*.cu' | xargs -0 -n 1 -P "$(getconf _NPROCESSORS_ONLN)" \
  "$tidy" -p build-lint --quiet --extra-arg=-Wno-unknown-warning-option \
  --extra-arg=-Wno-deprecated-declarations --extra-arg=-idirafter"$(c++ -print-file-name=include)" \
  --extra-arg=-DHWY_COMPILE_ONLY_STATIC 2>&1 | { grep --line-buffered -v 'warnings\? generated\.$' || true; }
files '*.c' | xargs -0 -I {} "$tidy" --quiet {} -- -Iinclude
