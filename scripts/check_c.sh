#!/usr/bin/env bash
# Installs the C library, and builds the C and C++ examples, tests and benchmark against that prefix.
#   (nothing)  uses a debug build, and runs what this machine can
#   FOLDER     leaves a release build there, to be run with FOLDER/run.sh. The GPU bundle has one
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/env.sh
scripts/setup.sh cmake nvcc

out=${1:-$PERENNIAL_OUT/c}
mkdir -p "$out"
out=$(realpath "$out")
prefix=$out/prefix
rm -rf "$prefix"
if (($# == 0)); then
    # This is what `make unit` has built, so nothing is compiled again with other features.
    cargo build --workspace --lib --tests --features cuda
    export PERENNIAL_BUILT=$PERENNIAL_OUT/debug
fi
make --no-print-directory install PREFIX="$prefix"

fail() {
    echo "error: $*" >&2
    exit 1
}

export PKG_CONFIG_PATH=$prefix/lib/pkgconfig
PATH=$PATH:$PERENNIAL_CACHE/cmake/bin
# pkg-config quotes its flags for a shell.
eval "flags=($(pkg-config --cflags --libs perennial))"
warnings=(-Wall -Wextra -Wshadow -Wconversion -Werror)
nvcc=("$(perennial_tool nvcc)" -std=c++17 -O2 -Werror all-warnings -Xcompiler -Wall,-Wextra,-Werror)

with_pkg_config() {
    cc -std=c99 -pedantic "${warnings[@]}" examples/c/diamond.c "${flags[@]}" -o "$out/diamond"
    cc -std=c11 -pedantic "${warnings[@]}" c/tests/arguments.c "${flags[@]}" -o "$out/arguments"
}

with_cmake() {
    rm -rf "$out/cmake"
    cmake -S c/tests -B "$out/cmake" -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_RUNTIME_OUTPUT_DIRECTORY="$out" \
        -DWARNINGS="$(IFS=';' && echo "${warnings[*]}")" --log-level=WARNING
    cmake --build "$out/cmake" -- --silent
    rm -rf "$out/cmake"
}

# with_nvcc SOURCE ARCHITECTURE: builds a program, and beside it the PTX of its kernels.
with_nvcc() {
    local name=$out/$(basename "$1" .cu)
    mkdir -p "$name.kept"
    "${nvcc[@]}" -arch="$2" "$1" "${flags[@]}" -o "$name" --keep --keep-dir "$name.kept"
    mv "$name".kept/*.ptx "$name.ptx"
    rm -r "$name.kept"
}

sed -n '/^```cpp$/,/^```$/{/^```/!p}' docs/c.md >"$out/app.cu"
{
    with_pkg_config
    with_cmake
    with_nvcc examples/c/ported.cu compute_75
    with_nvcc "$out/app.cu" compute_75
} &
{
    with_nvcc c/tests/kernels.cu compute_75
    with_nvcc benches/c/round_trip.cu compute_90
    with_nvcc examples/c/streams.cu compute_75
}
wait $!

library=$prefix/lib/libperennial.so
[[ $(readelf -d "$library") != *libcuda* ]] || fail "libperennial needs the driver's library in order to load"
functions() { nm -D "$@" | awk '$NF ~ /^perennial_/ { print $NF }' | sort; }
untested=$(comm -23 <(functions --defined-only "$library") <(functions --undefined-only "$out/arguments"))
[[ -z $untested ]] || fail "c/tests/arguments.c gives no wrong argument to:" $untested
port=$(diff -u0 examples/c/{streams,ported}.cu | grep -E '^[-+]( |#)') || true
while IFS= read -r line; do
    grep -qxF -- "$line" docs/migrating.md || fail "docs/migrating.md does not show this line of the port: $line"
done <<<"$port"

install c/tests/run.sh "$out"
if (($#)); then
    rm "$prefix/lib/libperennial.a" "$out/diamond-static"
    strip "$library"
elif perennial_driver >/dev/null; then
    "$out/diamond-static"
    "$out/run.sh" cpu gpu
else
    # Without the stub, as on a machine that has nothing from CUDA.
    unset LD_LIBRARY_PATH
    for program in diamond diamond-static arguments; do "$out/$program"; done
    "$out/run.sh" cpu
    echo "The C++ tests of kernels: NOT RUN, as there is no NVIDIA driver."
fi
