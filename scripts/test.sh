#!/usr/bin/env bash
# ./run test: installs what the tests need, builds, and runs them. It prints the time of each step.
#
#   scripts/test.sh          the tests that every change must pass
#   scripts/test.sh --full   those, and the ones that are slow and seldom affected
#   scripts/test.sh ARGS     only the C++ tests, with ARGS for ctest
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
source "$root/scripts/setup.sh"
cd "$root"
# The tests fill every core, so idle threads must not spin.
export OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=4

# PyTorch takes minutes to download, which leaves the cores free to build the command.
install_and_build_command() {
  need "${command_packages[@]}" "${test_packages[@]}"
  python_tools test
  python_tools peers &
  local install=$!
  trap 'kill "$install" 2>/dev/null || true' EXIT
  build kernvet
  wait "$install"
  trap - EXIT
}

# build_tests [KERNVET_CUDA]
build_tests() {
  prepare_everything "$@"
  build all "${everything[@]}"
}

cpp_tests() { ctest --test-dir build --output-on-failure --no-tests=error -j "$(jobs_here)" "$@"; }

python_tests() {
  .venv/bin/python -m pytest -q -n "$(jobs_here)" --maxprocesses 4 --dist worksteal --durations 10 "$@"
}

# build_apart PRESET TARGET builds in the preset's own folder.
build_apart() {
  quietly cmake --preset "$1"
  quietly cmake --build --preset "$1" --target "$2" -j "$(jobs_here)"
}

sanitized_emulator() {
  build_apart sanitize ptx_test
  build-sanitize/bin/ptx_test --gtest_brief=1
}

sanitized_command() {
  build_apart sanitize kernvet
  build-sanitize/bin/kernvet check --cases 40 --seed 1
  KERNVET_PTX=build/share/kernvet/ptx \
    build-sanitize/bin/kernvet check rmsnorm linear --backend cuda-ptx --cases 5 --seed 1
  if [ -d ../shared/cases ]; then
    build-sanitize/bin/kernvet verify ../shared/cases/right/*.safetensors | tail -n 1
  fi
}

install_browser_and_mpi() {
  need chromium:chromium openmpi-bin:mpirun.openmpi
  python_tools browser
}

[ -d ../shared/cases ] || say "no ../shared/cases here, so the tests on those files are skipped"
if [ $# -gt 0 ] && [ "$*" != --full ]; then
  build_tests
  cpp_tests "$@"
  exit
fi
timed "installing PyTorch, and building the command" install_and_build_command
if [ $# -eq 0 ]; then
  timed "building the tests and the kernels' PTX" build_tests
  timed "the C++ tests" cpp_tests -E '^Full'
else
  timed "installing a browser and Open MPI" install_browser_and_mpi
  timed "installing CuTe DSL and FlashAttention-4" python_tools cute --no-deps --target .venv/cute --upgrade
  timed "building the tests, and the kernels for GPUs" build_tests ON
  timed "the C++ tests" cpp_tests
fi
timed "the emulator under ASan" sanitized_emulator
timed "the Python tests" python_tests "$@"
[ $# -gt 0 ] || exit 0
timed "the CPack archive" scripts/try_package.sh
timed "pip install from a git URL" scripts/try_install.sh "git+file://$root"
timed "the lowest version of PyTorch" scripts/try_lowest_torch.sh
timed "the oldest Triton, with CUDA 12" scripts/try_oldest_triton.sh
timed "the bundle for a GPU host" scripts/gpu_bundle.sh
timed "its rehearsal" scripts/try_bundle.sh
timed "the command under ASan" sanitized_command
timed "a build with unity off" build_apart no-unity kernvet
