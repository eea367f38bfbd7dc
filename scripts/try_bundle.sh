#!/usr/bin/env bash
# Rehearses the bundle of gpu_bundle.sh on the emulator. Every step must pass, but for compute-sanitizer's.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
tar -xzf "$root/build/kernvet-gpu.tar.gz" -C "$folder"
cd "$folder"
PYTHON=$root/.venv/bin/python "$root/build/bin/kernvet" emulate --gpu sm_90 -- \
  kernvet-gpu/gpu_check.sh executor kernels pytorch timing
