#!/usr/bin/env bash
# Checks and times the CUDA kernels, from inside gpu_bundle.sh's archive: gpu_check.sh [OUT_FOLDER]
# Exit status: 0 all passed; 1 a step failed; 3 a step could not run. The limits add up to 470 s.
set -uo pipefail
bundle=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
out=${1:-kernvet-gpu-results}
mkdir -p "$out" || exit 2
kernvet=$bundle/bin/kernvet
python=${PYTHON:-python3}

# The host's own libstdc++ is preferred: ours may need a newer glibc than it has.
libraries=$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
LD_LIBRARY_PATH=$libraries "$kernvet" --version &>/dev/null || libraries=$bundle/compiler-lib:$libraries
ours=(env "LD_LIBRARY_PATH=$libraries")
"${ours[@]}" "$kernvet" --version || exit 3

status=0
verdicts=()
not_run() {
  verdicts+=("NOT RUN $1: $2")
  [ "$status" = 1 ] || status=3
}

# step NAME SECONDS COMMAND...
step() {
  echo "== $1"
  timeout --kill-after=1 "$2" "${@:3}" 2>&1 | tee -a "$out/log.txt"
  case ${PIPESTATUS[0]} in
    0) verdicts+=("PASS $1") ;;
    3) not_run "$1" "nothing was checked" ;;
    124 | 137) not_run "$1" "it did not end in $2 s" ;;
    *) verdicts+=("FAIL $1") status=1 ;;
  esac
}

check() { # BACKEND SEED BUDGET
  step "check $1" $(($3 + 20)) "${ours[@]}" "$kernvet" check --backend "$1" --seed "$2" \
    --budget "$3s" --shrink-budget 3s --save-dir "$out/failures"
}

sanitize() { # TOOL SEED
  step "compute-sanitizer $1" 35 "${ours[@]}" \
    "$(command -v compute-sanitizer || echo "$bundle/sanitizer/compute-sanitizer")" --tool "$1" \
    --target-processes all --error-exitcode 1 \
    "$kernvet" check --backend cuda:own --seed "$2" --small --budget 12s --shrink-budget 0s --save-dir "$out/failures"
}

attention="attention Hq=16 Hkv=16 Sq=8192 Sk=8192 D=128 Dv=128 dtype=bf16"
cases="$attention; $attention backward=true
;rmsnorm T=8192 E=4096 dtype=bf16 backward=true
;rope H=32 S=8192 D=128 dtype=bf16 backward=true
;swiglu T=8192 F=4096 dtype=bf16 backward=true
;quantize R=8192 C=4096 dtype=bf16
;linear T=4096 K=2048 N=2048 dtype=bf16 backward=true
;scaled_matmul M=4096 K=2048 N=2048 dtype=bf16
;layer T=1024 E=1024 D=128 F=2816 pairs=64 num_heads=8 num_kv_heads=2 dtype=bf16 backward=true"

step primitives 15 "${ours[@]}" "$bundle/bin/compare_primitives"
if [[ ${verdicts[0]} == NOT* ]]; then
  echo "${verdicts[0]}"
  exit 3
fi
check cuda 1 35
check cuda:own 2 25
sanitize memcheck 3
sanitize racecheck 4
sanitize synccheck 5
step timing 200 "${ours[@]}" "$kernvet" report -o "$out" --backend cuda --backend cuda:own \
  --cases 5 --budget 160s --case "${cases//$'\n'/}"
if "$python" -c 'import importlib.util as u; exit(not u.find_spec("torch"))' && [ -f "$out/report.json" ]; then
  step "beside PyTorch" 50 "$python" "$bundle/beside_report.py" "$out/report.json"
else
  not_run "beside PyTorch" "it needs the timing step's report, and torch in $python (set PYTHON)"
fi
printf '%s\n' "" "${verdicts[@]}" | tee -a "$out/log.txt"
exit "$status"
