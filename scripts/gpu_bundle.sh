#!/usr/bin/env bash
# Packs what gpu_check.sh needs on a host with no network: scripts/gpu_bundle.sh [OUT.tar.gz]
# $PYTHON builds the Python package, and must have the host's version. One from 3.12 on serves later ones.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
source "$root/scripts/setup.sh"
archive=${1:-$root/build/kernvet-gpu.tar.gz}
need "${command_packages[@]}"
for program in kernvet compare_primitives; do
  build "$program" -DKERNVET_CUDA=ON -DKERNVET_CUDA_RUNTIME=cudart -DKERNVET_BENCHMARKS=ON
done
build ptx_of_kernels
python_tools sanitizer --no-deps

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
bundle=$scratch/kernvet-gpu
mkdir -p "$bundle"/{bench,bin,examples,lib,compiler-lib,sanitizer,share}
say "building the Python package"
quietly "${PYTHON:-$root/.venv/bin/python}" -m pip install --no-deps --no-compile --target "$bundle/python" \
  --config-settings cmake.define.KERNVET_CUDA=OFF --config-settings build-dir="$root/build-bundle" "$root" ml_dtypes
cp -r "$root/build/share/kernvet" "$bundle/share" # the PTX, which the emulator runs beside the GPU
cp "$root"/build/bin/{kernvet,compare_primitives} "$bundle/bin"
# With CUDA's shared runtime in it, the command could not run a .cu file on the emulator.
build kernvet -DKERNVET_CUDA_RUNTIME=cudart_static
strip "$bundle"/bin/*
ldd "$bundle"/bin/* "$bundle"/python/kernvet/{_core*.so,lib/kernvet/gpu/libcuda.so.1} |
  awk '$2 == "=>" { print $3 }' | sort -u | while read -r library; do
  case ${library##*/} in
    libc.so* | libm.so* | libdl.so* | librt.so* | libpthread.so*) ;; # these go with the host's loader
    libstdc++* | libgcc_s* | libgomp*) cp "$library" "$bundle/compiler-lib" ;;
    *) cp "$library" "$bundle/lib" ;;
  esac
done
find "$root"/.venv/lib/python*/site-packages/nvidia/cu13/compute-sanitizer -maxdepth 1 -type f \
  -exec cp -t "$bundle/sanitizer" {} +
cp "$root"/scripts/gpu_check.sh "$bundle"
cp "$root"/bench/{beside_report,pytorch_ops,pytorch_on_gpu,compare_instructions,compare_triton}.py "$bundle/bench"
cp -r "$root"/bench/instructions "$bundle/bench"
cp "$root"/examples/triton_*.py "$bundle/examples"
tar -czf "$archive" -C "$scratch" kernvet-gpu

megabytes=$((($(stat -c %s "$archive") + 999999) / 1000000))
[ "$megabytes" -le 50 ] || give_up "$archive has $megabytes MB; it should have under 50"
echo "wrote $archive ($megabytes MB). On the GPU host:"
echo "  tar -xzf ${archive##*/} && kernvet-gpu/gpu_check.sh"
