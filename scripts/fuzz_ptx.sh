#!/usr/bin/env bash
# Fuzzes the PTX parser, decoder and executor: scripts/fuzz_ptx.sh SECONDS [FOLDER_OF_PTX_FILES...]
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
source "$root/scripts/setup.sh"
need "${command_packages[@]}" clang:clang++ libclang-rt-dev:dpkg libomp-dev:dpkg
build kernvet_support

folder=$root/build-fuzz/ptx
mkdir -p "$folder/corpus"
cd "$folder"
printf '#include "%s"\n' "$root"/emulator/{ptx,machine,isa,runtime}/*.cpp | grep -v _test.cpp >all.cpp
# A kernel's own arithmetic may divide reals by zero, and overflow them.
ccache clang++ -std=c++20 -O1 -gline-tables-only -fopenmp -fno-strict-aliasing -Wno-psabi -I"$root" \
  -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -c all.cpp
clang++ -fsanitize=fuzzer,address,undefined -fopenmp all.o "$root/build/support/libkernvet_support.a" -lfmt -o fuzz_ptx
./fuzz_ptx -max_total_time="${1:-60}" -timeout=20 -max_len=8000 corpus "${@:2}"
