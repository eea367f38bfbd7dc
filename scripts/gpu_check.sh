#!/usr/bin/env bash
# Checks and times on a GPU, from inside gpu_bundle.sh's archive: gpu_check.sh [-o FOLDER] [PART...]
# The parts are executor, kernels, sanitizer, pytorch and timing. Each ends within five minutes, and
# writes FOLDER/PART.tar.gz. Exit status: 0 all passed; 1 a step failed; 3 a step could not run.
# Under `kernvet emulate`, it rehearses the same steps on small cases.
set -uo pipefail
bundle=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
results=kernvet-gpu-results
[ "${1:-}" != -o ] || { results=$2 && shift 2; } || exit 2
all_parts=(executor kernels sanitizer pytorch timing)
[ $# -gt 0 ] || set -- "${all_parts[@]}"
for part; do
  [[ " ${all_parts[*]} " == *" $part "* ]] || { echo "there is no part $part; there are: ${all_parts[*]}" >&2 && exit 2; }
done
mkdir -p "$results" || exit 2
is_rehearsal() { [ -n "${KERNVET_LEDGERS:-}" ]; }
kernvet=$bundle/bin/kernvet
python=${PYTHON:-python3}

# A host without the CUDA toolkit may still have cuBLASLt, in the wheels that PyTorch needs.
wheels=$("$python" -c 'import nvidia, pathlib
print(*(f":{lib}" for root in nvidia.__path__ for lib in pathlib.Path(root).glob("*/lib")), sep="")' 2>/dev/null)
# The host's own libstdc++ is preferred: ours may need a newer glibc than it has.
libraries=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$bundle/lib$wheels
LD_LIBRARY_PATH=$libraries "$kernvet" --version &>/dev/null || libraries=$bundle/compiler-lib:$libraries
ours=(env "LD_LIBRARY_PATH=$libraries" "PYTHONPATH=$bundle/python${PYTHONPATH:+:$PYTHONPATH}")
"${ours[@]}" "$kernvet" --version || exit 3

status=0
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

python_step() { # NAME SECONDS ARGUMENTS...
  if "${ours[@]}" "$python" -c 'import importlib.util as u, kernvet; exit(not u.find_spec("torch"))'; then
    step "$1" "$2" "${ours[@]}" "$python" "${@:3}"
  else
    not_run "$1" "it needs a Python with torch, of the version that built the bundle (set PYTHON)"
  fi
}

# A call times out well before its step does, so that a hang is a failure with a case.
check_options() { # ARGUMENTS...
  checking=(check --timeout 10s --shrink-budget 3s --save-dir "$out/failures" "$@")
  ! is_rehearsal || [[ " $* " == *" --small "* || " $* " == *" --case "* ]] || checking+=(--small)
}

check() { # NAME BUDGET ARGUMENTS...
  check_options --budget "$2s" "${@:3}"
  step "$1" $(($2 + 25)) "${ours[@]}" "$kernvet" "${checking[@]}"
}

sanitized() { # NAME SECONDS TOOL ARGUMENTS...
  check_options "${@:4}"
  logged "$1" "$2" "${ours[@]}" "$(command -v compute-sanitizer || echo "$bundle/sanitizer/compute-sanitizer")" \
    --tool "$3" --target-processes all --error-exitcode 1 "$kernvet" "${checking[@]}"
}

# The worker is killed at the end, so the sanitizer's exit status may not tell of its reports.
has_reported() { grep -Eq '^========= (Invalid __|.*Race reported|Barrier error)' "$printed"; }

sanitize() { # TOOL SEED
  sanitized "compute-sanitizer $1" 80 "$1" --backend cuda:own --seed "$2" --small --budget 40s
  local ended=$?
  if has_reported; then fail "compute-sanitizer $1"; else conclude "compute-sanitizer $1" $ended; fi
}

# Every part starts with this. It fails if there is no GPU, and leaves the GPU's backends in $backends.
compare_primitives() {
  step primitives 15 "${ours[@]}" "$bundle/bin/compare_primitives"
  backends=(--backend cuda --backend cuda:own)
  grep -q "primitives of an sm_90" "$printed" && backends+=(--backend cuda:hopper)
  [[ ${verdicts[0]} != NOT* ]]
}

part_executor() {
  python_step "single instructions" 150 "$bundle/bench/compare_instructions.py" "$out/instructions.npz"
  python_step "Triton kernels" 120 "$bundle/bench/compare_triton.py"
}

part_kernels() {
  check "check cuda" 45 --backend cuda --seed 1
  check "check cuda:own" 35 --backend cuda:own --seed 2
  local plain=(D=8:256:8 Dv=8:256:8 {mask,bias,keep}= alibi=none {fp8,paged,fp8_cache}=false softcap=0 dropout_p=0)
  check "lean loops" 12 attention --backend cuda:own --seed 8 --dtype f16 --dtype bf16 "${plain[@]/#/--option=}"
  [[ ${backends[*]} != *hopper ]] || check "check cuda:hopper" 20 --backend cuda:hopper --seed 9
  check "products" 8 linear scaled_matmul --backend cuda --seed 6 --small
  grep -q "cuBLASLt took" "$printed" || not_run cuBLASLt "it took no product; is libcublasLt on LD_LIBRARY_PATH?"
  check "huge scales" 5 scaled_matmul --backend cuda --seed 7 --small --option scales=huge --dtype f32 --dtype bf16
}

part_sanitizer() {
  ! is_rehearsal || { not_run compute-sanitizer "it needs NVIDIA's own driver" && return; }
  sanitized "a planted overrun" 30 memcheck --backend cuda:overrun --case "rmsnorm T=1 E=8" --no-save
  has_reported || { not_run compute-sanitizer "it did not report a planted overrun" && return; }
  sanitize memcheck 3
  sanitize racecheck 4
  sanitize synccheck 5
}

part_pytorch() {
  local function
  for function in flash_attention cudnn_attention linear; do
    check_options "${function#*_}" --backend "$bundle/bench/pytorch_on_gpu.py:$function" --seed 1 --budget 40s
    python_step "PyTorch's $function" 90 -m kernvet "${checking[@]}"
  done
}

part_timing() {
  local long=8192 wide=4096 vocabulary=32000
  ! is_rehearsal || long=128 wide=128 vocabulary=500
  local heads="Hq=$((wide / 128)) Hkv=$(((wide + 511) / 512)) D=128 Dv=128" half=$((wide / 2))
  local cases=(
    "attention $heads Sq=$long Sk=$long"{," backward=true"}
    "attention B=8 $heads Sq=1 Sk=$long"{," paged=true"}
    {rmsnorm,"layernorm gamma=true beta=true"}" T=$long E=$wide backward=true"
    "rope H=$((wide / 128)) S=$long D=128 backward=true"
    "swiglu T=$long F=$wide backward=true"
    "quantize R=$long C=$wide"
    "linear T=$wide K=$half N=$half backward=true"
    "linear T=8 K=$long N=$wide"
    "scaled_matmul M=$wide K=$half N=$half"
    "grouped_matmul G=8 T=$wide K=$half N=$half groups=even"
    "cross_entropy T=$((wide / 4)) V=$vocabulary backward=true"
    "layer T=$((long / 8)) E=$((wide / 4)) D=128 F=$half pairs=64 num_heads=2 num_kv_heads=1 backward=true"
  )
  step timing 200 "${ours[@]}" "$kernvet" report -o "$out" "${backends[@]}" \
    --cases 5 --budget 160s --case "$(IFS=';' && echo "${cases[*]/%/ dtype=bf16}")"
  [ -f "$out/report.json" ] || { not_run "beside PyTorch" "it needs the timing step's report" && return; }
  python_step "beside PyTorch" 70 "$bundle/bench/beside_report.py" "$out/report.json"
}

for part; do
  out=$results/$part
  mkdir -p "$out" || exit 2
  verdicts=()
  ! is_rehearsal || echo "This is a rehearsal on the emulator, and tells nothing of a GPU." | tee "$out/log.txt"
  compare_primitives && "part_$part"
  printf '%s\n' "" "${verdicts[@]}" | tee -a "$out/log.txt"
  tar -czf "$out.tar.gz" -C "$results" "$part" && rm -r "$out" && echo "wrote $out.tar.gz"
done
exit "$status"
