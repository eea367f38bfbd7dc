# Set-up steps for ./run and .ci/run, which define $root. All messages go to stderr. A step that
# fails exits with 3, since nothing could be checked: 1 would mean a wrong kernel.

# Each entry is a Debian package and the command, or the header, that shows it is there.
command_packages=(
  g++:c++ cmake:cmake ninja-build:ninja ccache:ccache
  libeigen3-dev:eigen3/Eigen/Core libhwy-dev:hwy/highway.h librapidcheck-dev:rapidcheck.h
  libcli11-dev:CLI/CLI.hpp nlohmann-json3-dev:nlohmann/json.hpp libfmt-dev:fmt/core.h
  rapidjson-dev:rapidjson/reader.h libzip-dev:zip.h libutfcpp-dev:utf8.h
  libbenchmark-dev:benchmark/benchmark.h
  libmbedtls-dev:mbedtls/md.h liblz4-dev:lz4.h libzstd-dev:zstd.h
)
test_packages=(libgtest-dev:gtest/gtest.h libgmock-dev:gmock/gmock.h librandom123-dev:Random123/philox.h)

lint_packages=(clang-format:clang-format clang-tidy:clang-tidy libomp-dev:dpkg)

say() { echo "run: $*" >&2; }
give_up() { say "$*"; exit 3; }
jobs_here() { getconf _NPROCESSORS_ONLN; }

# timed NAME COMMAND...
timed() {
  local start=$SECONDS
  "${@:2}"
  say "$((SECONDS - start)) s for $1"
}

is_present() {
  local package=${1%%:*} sign=${1#*:} prefix prefixes
  case "$sign" in
    dpkg) ! command -v dpkg-query >/dev/null || dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ;;
    */* | *.h)
      IFS=: read -ra prefixes <<<"${CMAKE_PREFIX_PATH:-}:${CONDA_PREFIX:-}:/usr/local:/usr"
      for prefix in "${prefixes[@]}"; do
        if [ -n "$prefix" ] && [ -e "$prefix/include/$sign" ]; then return 0; fi
      done
      return 1
      ;;
    *) command -v "$sign" >/dev/null ;;
  esac
}

need() {
  local entry missing=() as_root=()
  for entry in "$@"; do is_present "$entry" || missing+=("${entry%%:*}"); done
  [ ${#missing[@]} -gt 0 ] || return 0
  if ! command -v apt-get >/dev/null; then
    [ "${missing[*]}" != ccache ] || return 0 # it only saves time
    say "install your system's packages for these (Debian's names), then try again:"
    printf '  %s\n' "${missing[@]}" >&2
    give_up "libraries outside /usr and /usr/local are found through CMAKE_PREFIX_PATH"
  fi
  if [ "$(id -u)" != 0 ]; then
    command -v sudo >/dev/null || give_up "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing ${missing[*]}"
  quietly "${as_root[@]}" apt-get update
  quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y --no-install-recommends "${missing[@]}"
}

# Shows a command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1 </dev/null) || { echo "$output" >&2; give_up "this failed: $*"; }
}

# Arguments are -DNAME=VALUE. Tests and benchmarks stay off until a command asks for them.
configure() {
  local setting cache=$root/build/CMakeCache.txt
  if [ ! -f "$root/build/build.ninja" ] && [ ! -f "$root/build/Makefile" ]; then
    quietly cmake -S "$root" --preset release -DKERNVET_TESTS=OFF -DKERNVET_BENCHMARKS=OFF "$@"
  fi
  for setting in "$@"; do
    setting=${setting#-D}
    grep -qx "${setting%%=*}:[A-Z]*=${setting#*=}" "$cache" || quietly cmake -S "$root" -B "$root/build" "$@"
  done
}

# The value of a CMake setting, once the build is configured.
cached() { sed -n "s/^$1:[A-Z]*=//p" "$root/build/CMakeCache.txt"; }

# Runs a command while no other ./run is building, so that two do not build over each other.
locked() {
  mkdir -p "$root/build"
  (flock 9 && "$@") 9>"$root/build/.lock" || exit
}

is_up_to_date() { cmake --build "$root/build" --target "$1" -- -n 2>/dev/null | grep -q 'no work to do'; }

# build TARGET [-DNAME=VALUE...]
build() { locked build_now "$@"; }
build_now() {
  configure "${@:2}"
  ! is_up_to_date "$1" || return 0
  say "building $1"
  local command=(cmake --build "$root/build" --target "$1" -j "$(jobs_here)")
  if [ -t 2 ]; then "${command[@]}" >&2 || give_up "the build failed"; else quietly "${command[@]}"; fi
}

# python_tools NAME [PIP_ARGS] installs requirements/NAME.txt into .venv.
python_tools() {
  local list=$root/requirements/$1.txt stamp=$root/.venv/installed-$1.txt
  ! cmp -s "$list" "$stamp" || return 0
  python3 -c 'import ensurepip' 2>/dev/null || need python3:python3 python3-venv:dpkg
  [ -x "$root/.venv/bin/python" ] || quietly python3 -m venv "$root/.venv"
  say "installing requirements/$1.txt into .venv"
  quietly "$root/.venv/bin/python" -m pip install -r "$list" "${@:2}"
  cp "$list" "$stamp"
}

# need_nvcc [-DNAME=VALUE...] configures the build, and puts its nvcc on PATH. Where CMake finds none,
# NVIDIA's packages get a folder of their own, since PyTorch pins other versions of them.
need_nvcc() {
  locked find_or_install_nvcc "$@"
  PATH=$PATH:$(dirname "$(cached KERNVET_NVCC)")
}
find_or_install_nvcc() {
  configure "$@"
  [ -x "$(cached KERNVET_NVCC)" ] || quietly cmake -S "$root" -B "$root/build" # one may have come since
  [ ! -x "$(cached KERNVET_NVCC)" ] || return 0
  rm -f "$root/.venv/installed-nvcc.txt"
  python_tools nvcc --target "$root/.venv/nvcc" --upgrade
  quietly cmake -S "$root" -B "$root/build"
  [ -x "$(cached KERNVET_NVCC)" ] || give_up "install nvcc 12.4 or later: NVIDIA's packages have none for this machine"
}

# PTX that is older than its source may not fit the command, and would give false findings.
drop_stale_ptx() {
  local files=("$root"/build/share/kernvet/ptx/*.ptx)
  [ ! -e "${files[0]}" ] || is_up_to_date ptx_of_kernels || rm -f "${files[@]}"
}

# Leaves in $everything the settings that build the tests, the benchmarks and the Python module.
# Its argument is KERNVET_CUDA. By default, and without a GPU, nvcc compiles each kernel once, to PTX.
prepare_everything() {
  need "${command_packages[@]}" "${test_packages[@]}"
  python_tools test
  "$root/.venv/bin/python" -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' \
    2>/dev/null || need python3-dev:dpkg
  everything=(-DKERNVET_TESTS=ON -DKERNVET_BENCHMARKS=ON -DKERNVET_PYTHON=ON "-DKERNVET_CUDA=${1:-AUTO}"
    "-DPython_EXECUTABLE=$root/.venv/bin/python")
  python_tools cuda --no-deps
  need_nvcc "${everything[@]}"
}
