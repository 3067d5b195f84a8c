#!/usr/bin/env bash
# Runs a GPU bundle's parts under time limits. `make gpu-bundle` copies this in as run.sh.
set -uo pipefail
shopt -s nullglob

usage() {
    cat <<'END'
usage: run.sh [PART [FILTER]...]...
  doctor         checks the GPU and its driver
  tests          the tests in Rust, named BINARY::NAME
  examples       the examples in Rust
  sanitize       the same under compute-sanitizer
  bench          `perennial bench`, which takes its own arguments in place of filters
  c              the C and C++ interface: programs, memcheck and speed
  python         the wheel: each test_FILE, and speed. It needs pytest, PyTorch, Triton and CuPy
With no argument, runs the first five. A filter is a part of the name of what is to run.
  LOGS           folder for the logs (./logs)
  TIMEOUT        seconds for each test, example or sanitizer run (120)
  BENCH_TIMEOUT  seconds for each set of benchmarks, and for each file of Python's tests (300)
  PYTHON         the Python into which the wheel is loaded (python3). Nothing is installed in it
  SHOWN          lines shown from the end of a failure's output (30); the log has them all
END
}

bundle=$(cd "$(dirname "$0")" && pwd)
logs=${LOGS:-./logs}
limit=${TIMEOUT:-120}
bench_limit=${BENCH_TIMEOUT:-300}
shown=${SHOWN:-30}
python=${PYTHON:-python3}
# The tests of kernels run nvcc.
export PATH=$PATH:/usr/local/cuda/bin:/opt/cuda/bin
export PERENNIAL_BIN=$bundle/perennial
if [[ -d $bundle/data ]]; then export PERENNIAL_DATA=$bundle/data; fi

refuse() {
    echo "error: $*" >&2
    exit 2
}

is_part() {
    [[ $1 =~ ^(doctor|tests|examples|sanitize|bench|c|python)$ ]]
}

# Jetson may have no nvidia-smi.
has_gpu() {
    [[ $(timeout 30 nvidia-smi -L 2>/dev/null) == *GPU\ [0-9]* || -e /dev/nvgpu || -e /dev/nvhost-gpu ]]
}

limited() {
    timeout --kill-after=5 "$limit" "$@" </dev/null
}

fail() {
    echo "FAIL $part: $*" | cut -c1-240
    failed=$((failed + 1))
}

# Prints the line of a log that best says why its program failed.
cause() {
    grep -m1 -A1 'panicked at' "$1" | paste -sd' ' | grep . || grep -m1 -E '^(FAILED |\w*Error: )' "$1" ||
        grep -m1 -iE 'error|invalid' "$1" || grep . "$1" | tail -1
}

# record NAME STATUS OUTPUT: counts a finished run, and adds its output to the part's log.
record() {
    { echo "=== $1: exit $2" && cat "$3"; } >>"$logs/$part.log"
    case $2 in
    0) passed=$((passed + 1)) ;;
    124 | 137) fail "$1: killed, or not finished in $limit s" ;;
    *) fail "$1: exit $2: $(cause "$3")" ;;
    esac
    # The test harness may have begun the line.
    sed -nE 's/^(test .* \.\.\. )?(MEASURED)/\2/p' "$3"
    if (($2)); then tail -n "$shown" "$3" | cut -c1-400 | sed 's/^/    /'; fi
}

# chosen NAME FILTER...: whether there is no filter, or one that is a part of NAME.
chosen() {
    local filter found=$(($# == 1))
    for filter in "${@:2}"; do
        if [[ $1 == *"$filter"* ]]; then found=1 matched[$filter]=1; fi
    done
    ((found))
}

# attempt NAME COMMAND...
attempt() {
    limited "${@:2}" &>"$scratch/output"
    record "$1" $? "$scratch/output"
}

run_doctor() {
    attempt doctor "$PERENNIAL_BIN" doctor
}

# Each test has a process to itself, so one that hangs does not hide the rest.
run_tests() {
    local binary name
    for binary in "$bundle"/tests/*; do
        if ! limited "$binary" --list --ignored --format terse &>"$scratch/list"; then
            record "listing ${binary##*/}" 1 "$scratch/list"
            continue
        fi
        while read -r name; do
            chosen "${binary##*/}::$name" "$@" || continue
            attempt "${binary##*/}::$name" "$binary" --ignored --exact "$name" --nocapture
        done < <(sed -n 's/gpu: test$/gpu/p' "$scratch/list")
    done
}

run_examples() {
    local example
    for example in "$bundle"/examples/*; do
        chosen "${example##*/}" "$@" || continue
        PERENNIAL_BACKEND=cuda attempt "${example##*/}" "$example"
    done
}

# An example's three runs go side by side. More would starve each other of the one GPU.
run_sanitize() {
    local sanitizer example tool
    local -A job
    if ! sanitizer=$(command -v compute-sanitizer); then
        fail "compute-sanitizer is not installed"
        return
    fi
    for example in "$bundle"/examples/*; do
        chosen "${example##*/}" "$@" || continue
        for tool in memcheck racecheck synccheck; do
            # Racecheck sends every access to shared memory to the host, and waiting blocks make many.
            local blocks= arguments=()
            if [[ $tool == racecheck ]]; then blocks=4; fi
            if [[ $example == */corners ]]; then arguments=(--frames 2); fi
            if [[ $example == */mppi ]]; then arguments=(--ticks 2); fi
            if [[ $example == */overlap ]]; then arguments=(1); fi
            PERENNIAL_BLOCKS=$blocks PERENNIAL_BACKEND=cuda \
                limited "$sanitizer" --tool "$tool" --error-exitcode 99 "$example" "${arguments[@]}" &>"$scratch/$tool" &
            job[$tool]=$!
        done
        for tool in memcheck racecheck synccheck; do
            wait "${job[$tool]}"
            record "$tool ${example##*/}" $? "$scratch/$tool"
        done
    done
}

# measure NAME COMMAND...: the results go to a file of their own.
measure() {
    local limit=$bench_limit
    limited "${@:2}" >>"$logs/$part.out" 2>"$scratch/output"
    record "$1" $? "$scratch/output"
}

run_bench() {
    measure "bench${*:+ $*}" "$PERENNIAL_BIN" bench "$@"
}

run_c() {
    if chosen programs "$@"; then attempt programs "$bundle/c/run.sh" gpu; fi
    if chosen memcheck "$@"; then attempt memcheck "$bundle/c/run.sh" sanitize; fi
    if chosen speed "$@"; then measure speed "$bundle/c/run.sh" bench; fi
}

# pytest skips what needs a library or a GPU that it cannot find, and still succeeds. So those are checked first.
run_python() {
    local limit=$bench_limit file
    local -x PYTHONPATH=$scratch/site${PYTHONPATH:+:$PYTHONPATH} PYTHONDONTWRITEBYTECODE=1
    attempt install "$python" -m pip install --no-index --no-deps --upgrade --target "$scratch/site" "$bundle"/python/*.whl
    attempt libraries "$python" -c 'import pytest, torch, triton, cupy'
    attempt diamond "$python" -m perennial --backend cuda
    local is_ready=$((failed == 0))
    for file in "$bundle"/python/tests/test_*.py; do
        chosen "${file##*/}" "$@" && ((is_ready)) || continue
        attempt "${file##*/}" "$python" -m pytest --quiet -p no:cacheprovider "$file"
    done
    if chosen speed "$@" && ((is_ready)); then measure speed "$python" "$bundle/benches/python/main.py"; fi
}

# each_part ACTION WORD...: calls ACTION with each part's name and arguments.
each_part() {
    local action=$1 words
    shift
    while (($#)); do
        words=("$1")
        shift
        while (($#)) && ! is_part "$1"; do
            words+=("$1")
            shift
        done
        "$action" "${words[@]}"
    done
}

validate() {
    is_part "$1" || refuse "unknown part '$1'"$'\n'"$(usage)"
    [[ $1 != doctor || $# == 1 ]] || refuse "doctor takes no argument, and got: ${*:2}"
    local word
    for word in "$@"; do [[ -n $word ]] || refuse "an argument of $1 is empty"; done
}

clear_logs() {
    rm -f "$logs/$1.log" "$logs/$1.out"
}

run_part() {
    local part=$1 passed=0 failed=0 start=$SECONDS filter
    local -A matched=()
    "run_$part" "${@:2}"
    if [[ $part != bench ]]; then
        for filter in "${@:2}"; do
            [[ -n ${matched[$filter]:-} ]] || fail "found nothing to run for $filter"
        done
    fi
    ((passed + failed)) || fail "found nothing to run"
    echo "$part: $passed passed, $failed failed, $((SECONDS - start)) s"
    failures=$((failures + failed))
}

if [[ ${1:-} =~ ^(-h|--help)$ ]]; then
    usage
    exit
fi
(($#)) || set -- doctor tests examples sanitize bench
each_part validate "$@"
[[ $limit =~ ^[1-9][0-9]*$ && $bench_limit =~ ^[1-9][0-9]*$ ]] ||
    refuse "TIMEOUT and BENCH_TIMEOUT are whole seconds, not '$limit' and '$bench_limit'"
[[ $shown =~ ^[0-9]+$ ]] || refuse "SHOWN is a number of lines, not '$shown'"
has_gpu || refuse "this machine has no NVIDIA GPU, so nothing was run"
mkdir -p "$logs" || refuse "cannot create $logs"
scratch=$(mktemp -d) || refuse "cannot create a temporary folder"
trap 'rm -rf "$scratch"' EXIT

failures=0
each_part clear_logs "$@"
each_part run_part "$@"
echo "$failures failed in all, in $SECONDS s. The logs are in $logs."
((failures == 0))
