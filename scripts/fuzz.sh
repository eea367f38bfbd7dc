#!/usr/bin/env bash
# Fuzzes the file readers and the validation behind them: scripts/fuzz.sh SECONDS [SEED_FOLDER...]
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
source "$root/scripts/setup.sh"
need "${command_packages[@]}" clang:clang++ libclang-rt-dev:dpkg libomp-dev:dpkg
build kernvet

# The code that reads outside bytes is instrumented; the rest comes from the usual build.
folder=$root/build-fuzz
mkdir -p "$folder/corpus"
cd "$folder"
sanitize=-fsanitize=fuzzer,address,undefined
printf '%s\n' "$root"/fixtures/io/*.cpp "$root"/reference/spec/*.cpp \
  "$root"/properties/core/{fuzz_case_file,case_file,options,tensor_names}.cpp | grep -v _test.cpp |
  xargs -P "$(jobs_here)" -n 1 ccache clang++ -std=c++20 -O1 -gline-tables-only "$sanitize" \
    -fno-sanitize-recover=all -I"$root" -c
clang++ "$sanitize" ./*.o "$root"/build/{properties/core,reference,optimized/cpu,optimized}/libkernvet_*.a \
  -lfmt -lz -lhwy -l:libgomp.so.1 -o fuzz_case_file
./fuzz_case_file -max_total_time="${1:-60}" -timeout=1 -malloc_limit_mb=512 -max_len=20000 corpus "${@:2}"
