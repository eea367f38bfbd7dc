#!/usr/bin/env bash
# Builds self-contained manylinux_2_28 wheels and the CPack archive, into dist/. It needs micromamba.
#   scripts/wheel.sh [PYTHON_VERSION...]
# The wheel for 3.12 uses the stable ABI, so it serves every later version.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
source "$root/scripts/setup.sh"
[ $# -gt 0 ] || set -- 3.10 3.11 3.12
[ "$(uname -m)" = x86_64 ] || give_up "this script knows only x86-64"
command -v micromamba >/dev/null || give_up "install micromamba, which brings the compiler"
work=$root/build-release

# environment NAME PACKAGE...
environment() {
  ! cmp -s <(echo "${@:2}") "$work/$1/packages.txt" || return 0
  say "installing ${*:2}"
  quietly micromamba create --yes --prefix "$work/$1" --override-channels --channel conda-forge "${@:2}"
  echo "${@:2}" >"$work/$1/packages.txt"
}

# The oldest GCC that we support, so that the archive's libraries link with any later one.
environment tools gxx_impl_linux-64=12 sysroot_linux-64=2.28 auditwheel patchelf cmake ninja ccache
export PATH=$work/tools/bin:$PATH
export CC=$work/tools/bin/x86_64-conda-linux-gnu-gcc CXX=$work/tools/bin/x86_64-conda-linux-gnu-g++
export NVCC_CCBIN=$CXX
# Otherwise all that this compiler links would look for libraries in its folder.
sed -i 's/%{!static:-rpath [^}]*}//' "$("$CXX" -print-file-name=specs)"

rm -rf "$work/unaudited"
for version in "$@"; do
  environment "python-$version" "python=$version" pip
  say "building for Python $version"
  quietly "$work/python-$version/bin/python" -m pip wheel "$root" --no-deps --wheel-dir "$work/unaudited" \
    --config-settings build-dir="$work/build" \
    --config-settings cmake.args="-DKERNVET_SELF_CONTAINED=ON;-DKERNVET_CUDA=PTX"
done
for wheel in "$work"/unaudited/*.whl; do
  # The wheel has its own libcuda.so.1, the emulator's stand-in, which must keep that name.
  quietly auditwheel repair "$wheel" --plat manylinux_2_28_x86_64 --only-plat --exclude libcuda.so.1 \
    --wheel-dir "$root/dist"
done
quietly cpack --config "$work/build/CPackConfig.cmake" -B "$work/archive"
mv "$work"/archive/kernvet-*.tar.gz "$root/dist"
ls -sh1 "$root"/dist/*
