#!/usr/bin/env bash
# Checks and times the CUDA kernels, from inside gpu_bundle.sh's archive: gpu_check.sh [OUT_FOLDER]
# Exit status: 0 all passed; 1 a step failed; 3 a step could not run. The limits add up to 583 s.
set -uo pipefail
bundle=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
out=${1:-kernvet-gpu-results}
mkdir -p "$out" || exit 2
kernvet=$bundle/bin/kernvet
python=${PYTHON:-python3}

# A host without the CUDA toolkit may still have cuBLASLt, in the wheels that PyTorch needs.
wheels=$("$python" -c 'import nvidia, pathlib
print(*(f":{lib}" for root in nvidia.__path__ for lib in pathlib.Path(root).glob("*/lib")), sep="")' 2>/dev/null)
# The host's own libstdc++ is preferred: ours may need a newer glibc than it has.
libraries=$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}$wheels
LD_LIBRARY_PATH=$libraries "$kernvet" --version &>/dev/null || libraries=$bundle/compiler-lib:$libraries
ours=(env "LD_LIBRARY_PATH=$libraries")
"${ours[@]}" "$kernvet" --version || exit 3

status=0
verdicts=()
not_run() {
  verdicts+=("NOT RUN $1: $2")
  [ "$status" = 1 ] || status=3
}

fail() { verdicts+=("FAIL $1") status=1; }

# logged NAME SECONDS COMMAND... leaves what it printed in $printed.
printed=$(mktemp)
trap 'rm -f "$printed"' EXIT
logged() {
  echo "== $1" | tee -a "$out/log.txt"
  timeout --kill-after=1 "$2" "${@:3}" 2>&1 | tee "$printed" | tee -a "$out/log.txt"
  return "${PIPESTATUS[0]}"
}

conclude() { # NAME STATUS
  case $2 in
    0) verdicts+=("PASS $1") ;;
    3) not_run "$1" "nothing was checked" ;;
    124 | 137) not_run "$1" "it did not end in time" ;;
    *) fail "$1" ;;
  esac
}

step() { # NAME SECONDS COMMAND...
  logged "$@"
  conclude "$1" $?
}

# A call times out well before its step does, so that a hang is a failure with a case.
checking=(check --timeout 10s --shrink-budget 3s --save-dir "$out/failures")
check() { # NAME BUDGET ARGUMENTS...
  step "$1" $(($2 + 25)) "${ours[@]}" "$kernvet" "${checking[@]}" --budget "$2s" "${@:3}"
}

sanitized() { # NAME SECONDS TOOL ARGUMENTS...
  logged "$1" "$2" "${ours[@]}" "$(command -v compute-sanitizer || echo "$bundle/sanitizer/compute-sanitizer")" \
    --tool "$3" --target-processes all --error-exitcode 1 "$kernvet" "${checking[@]}" "${@:4}"
}

# The worker is killed at the end, so the sanitizer's exit status may not tell of its reports.
has_reported() { grep -Eq '^========= (Invalid __|.*Race reported|Barrier error)' "$printed"; }

sanitize() { # TOOL SEED
  sanitized "compute-sanitizer $1" 35 "$1" --backend cuda:own --seed "$2" --small --budget 10s
  local ended=$?
  if has_reported; then fail "compute-sanitizer $1"; else conclude "compute-sanitizer $1" $ended; fi
}

attention="attention Hq=16 Hkv=16 Sq=8192 Sk=8192 D=128 Dv=128 dtype=bf16"
cases="$attention; $attention backward=true
;rmsnorm T=8192 E=4096 dtype=bf16 backward=true
;rope H=32 S=8192 D=128 dtype=bf16 backward=true
;swiglu T=8192 F=4096 dtype=bf16 backward=true
;quantize R=8192 C=4096 dtype=bf16
;linear T=4096 K=2048 N=2048 dtype=bf16 backward=true
;linear T=8 K=8192 N=4096 dtype=bf16
;scaled_matmul M=4096 K=2048 N=2048 dtype=bf16
;layer T=1024 E=1024 D=128 F=2816 pairs=64 num_heads=8 num_kv_heads=2 dtype=bf16 backward=true"

step primitives 15 "${ours[@]}" "$bundle/bin/compare_primitives"
if [[ ${verdicts[0]} == NOT* ]]; then
  echo "${verdicts[0]}"
  exit 3
fi
backends=(--backend cuda --backend cuda:own)
grep -q "primitives of an sm_90" "$printed" && backends+=(--backend cuda:hopper)
check "check cuda" 25 --backend cuda --seed 1
check "check cuda:own" 20 --backend cuda:own --seed 2
plain=(D=8:256:8 Dv=8:256:8 {mask,bias,keep}= alibi=none {fp8,paged,fp8_cache}=false softcap=0 dropout_p=0)
check "lean loops" 7 attention --backend cuda:own --seed 8 --dtype f16 --dtype bf16 "${plain[@]/#/--option=}"
[[ ${backends[*]} != *hopper ]] || check "check cuda:hopper" 10 --backend cuda:hopper --seed 9
check "products" 5 linear scaled_matmul --backend cuda --seed 6 --small
grep -q "cuBLASLt took" "$printed" || not_run cuBLASLt "it took no product; is libcublasLt on LD_LIBRARY_PATH?"
check "huge scales" 3 scaled_matmul --backend cuda --seed 7 --small --option scales=huge --dtype f32 --dtype bf16
sanitized "a planted overrun" 20 memcheck --backend cuda:overrun --case "rmsnorm T=1 E=8" --no-save
if has_reported; then
  sanitize memcheck 3
  sanitize racecheck 4
  sanitize synccheck 5
else
  not_run compute-sanitizer "it did not report a planted overrun"
fi
step timing 173 "${ours[@]}" "$kernvet" report -o "$out" "${backends[@]}" \
  --cases 5 --budget 135s --case "${cases//$'\n'/}"
if "$python" -c 'import importlib.util as u; exit(not u.find_spec("torch"))' && [ -f "$out/report.json" ]; then
  step "beside PyTorch" 50 "$python" "$bundle/beside_report.py" "$out/report.json"
else
  not_run "beside PyTorch" "it needs the timing step's report, and torch in $python (set PYTHON)"
fi
printf '%s\n' "" "${verdicts[@]}" | tee -a "$out/log.txt"
tar -czf "${out%/}.tar.gz" -C "$(dirname "$out")" "$(basename "$out")" && echo "wrote ${out%/}.tar.gz"
exit "$status"
