#!/usr/bin/env bash
# On x86-64 Debian: cross-builds for Arm, and checks the NEON kernels under qemu-user.
# Arguments go to `kernvet check`.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
source "$root/scripts/setup.sh"
need "${command_packages[@]}" g++-aarch64-linux-gnu:aarch64-linux-gnu-g++ qemu-user:qemu-aarch64
folder=$root/build-neon
libraries=$folder/libraries

# Arm's libraries are unpacked, not installed, so the machine's own packages stay as they are.
if [ ! -d "$libraries" ]; then
  say "fetching Arm libraries"
  mkdir -p "$folder"/apt/{lists/partial,cache,debs}
  apt=(-o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::status=/dev/null
    -o "Dir::State::lists=$folder/apt/lists" -o "Dir::Cache=$folder/apt/cache"
    -o "Dir::Cache::archives=$folder/apt/debs")
  quietly apt-get "${apt[@]}" update
  quietly apt-get "${apt[@]}" install -y --download-only --no-install-recommends \
    libhwy-dev librapidcheck-dev libfmt-dev libzip-dev libbenchmark-dev liblz4-dev libzstd-dev \
    libmbedtls-dev libeigen3-dev libcli11-dev nlohmann-json3-dev rapidjson-dev
  for package in "$folder"/apt/debs/*.deb; do
    # The cross compiler brings its own C and C++ libraries.
    case ${package##*/} in libc6* | libstdc++* | libgcc* | linux-libc*) continue ;; esac
    dpkg-deb -x "$package" "$libraries.partial"
  done
  mv "$libraries.partial" "$libraries"
fi

say "building for Arm"
quietly cmake -S "$root" -B "$folder" -G Ninja -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ "-DCMAKE_FIND_ROOT_PATH=$libraries" \
  -DCMAKE_FIND_ROOT_PATH_MODE_{LIBRARY,INCLUDE,PACKAGE}=ONLY \
  "-DCMAKE_CXX_FLAGS=-isystem $libraries/usr/include/aarch64-linux-gnu" \
  -DKERNVET_{TESTS,BENCHMARKS,CUDA}=OFF
quietly cmake --build "$folder" --target kernvet -j "$(jobs_here)"
cat >"$folder/kernvet" <<SCRIPT
#!/bin/sh
exec qemu-aarch64 -L /usr/aarch64-linux-gnu \\
  -E "LD_LIBRARY_PATH=$libraries/usr/lib/aarch64-linux-gnu:$libraries/lib/aarch64-linux-gnu" \\
  "$folder/bin/kernvet" "\$@"
SCRIPT
chmod +x "$folder/kernvet"

# Only the worker is emulated: the reference runs at this machine's speed.
KERNVET_WORKER=$folder/kernvet exec "$root/run" check --backend cpu:neon "$@"
