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
sources=("$root"/{fixtures/io,reference/spec,properties/{op,judge,diagnosis,registry,ops/*}}/*.cpp)
# Files in different folders share names, so each object is named for its whole path.
printf '%s\n' "${sources[@]#"$root"/}" | grep -vE '_test.cpp|/(cpu|cuda|generator|faults)[^/]*$' |
  sed 'p; s|/|_|g; s|$|.o|' |
  xargs -P "$(jobs_here)" -n 2 sh -c 'exec ccache clang++ -std=c++20 -O1 -gline-tables-only "$0" \
    -fno-sanitize-recover=all -I"$1" -I"$1/build/generated" -c "$1/$2" -o "$3"' "$sanitize" "$root"
clang++ "$sanitize" ./*.o "$root"/build/{reference,support}/libkernvet_*.a \
  -lfmt -lzip -l:libgomp.so.1 -o fuzz_case_file
./fuzz_case_file -max_total_time="${1:-60}" -timeout=1 -malloc_limit_mb=512 -max_len=20000 corpus "${@:2}"
